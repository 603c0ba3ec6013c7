# Sentinel-2 forgeries by every bundled Sentinel-2 generator, three classical methods and the control.
# The default source is a single scene, which only demonstrates the format. For a benchmark, pass --data with scenes
# of many locations, in directories named vegetation, barren, snow and mixed. A translator requires real scenes of
# both of its domains.
description: Sentinel-2 forgeries
source: virginia
bands: [red, green, blue, nir]
metres: [9.5, 10.5]
size: 120
domains:
  summer: [summer, vegetation, mixed]
  winter: [winter, snow]
images:
  train: {forged: 8800, pristine: 1320}
  validation: {forged: 275, pristine: 275}
  test: {forged: 440, pristine: 440}
generators:
  summer_to_winter: {method: translate, model: summer_to_winter, whole: true, train_weight: 2}
  winter_to_summer: {method: translate, model: winter_to_summer, whole: true, train_weight: 2}
  vegetation_to_barren: {method: translate, model: vegetation_to_barren, whole: true}
  barren_to_vegetation: {method: translate, model: barren_to_vegetation, whole: true}
  vegetation_to_barren_local: {method: translate, model: vegetation_to_barren, train_weight: 4}
  barren_to_vegetation_local: {method: translate, model: barren_to_vegetation, train_weight: 2}
  igpt: {method: splice, model: igpt, train_weight: 10}
  vit: {method: splice, model: vit, train_weight: 6}
  copy_move: {method: copy_move}
  paste: {method: paste, train_weight: 2}
  inpaint: {method: inpaint}
  real_pixels: {method: real_pixels}
