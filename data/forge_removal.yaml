# Object removal, with the training and validation image counts of Mansourifar and Simske (2023).
# All other values are satzoo's choices. Pass --data with annotated RGB images, such as NWPU VHR-10 or iSAID.
# For JPEG sources, --set "rescale=[0.6, 0.9]" removes the JPEG block grid before the edit.
description: aerial images with an object removed
source: vhr10
bands: [red, green, blue]
size: 256
splits: {train: 0.55, validation: 0.25, test: 0.2}
masks: {objects: true, share: 0.25, feather: 1}
tiles_per_scene: 8
images:
  train: {forged: 162, pristine: 266}
  validation: {forged: 95, pristine: 114}
  test: {forged: 120, pristine: 120}
generators:
  removal: {method: remove, model: remover}
  real_pixels: {method: real_pixels}
