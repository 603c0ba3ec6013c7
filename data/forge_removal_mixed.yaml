# Training data for an object removal detector: forge_removal with more images. Half of the scenes are rescaled
# before the edit, so that the detector cannot rely on the JPEG block grid of the source alone.
# Each location is assigned to the same split as in forge_removal.
description: aerial images with an object removed
source: vhr10
bands: [red, green, blue]
size: 256
rescale: [0.6, 0.9]
rescaled_share: 0.5
splits: {train: 0.55, validation: 0.25, test: 0.2}
masks: {objects: true, share: 0.25, feather: 1}
tiles_per_scene: 2
images:
  train: {forged: 1500, pristine: 1500}
  validation: {forged: 60, pristine: 300}
generators:
  removal: {method: remove, model: remover}
