source: scenes
size: 48
tiles_per_scene: 1
images:
  train: {forged: 1, pristine: 1}
  test: {forged: 1, pristine: 1}
generators:
  inpaint: {method: inpaint}
