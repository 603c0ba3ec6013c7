# A test set for detector_rgb: local edits that are 48 to 85 px across, in 8-bit overhead pictures.
# Pass --data with test/SOURCE/ directories of sources that the detector has not seen.
# Needs `pip install 'satzoo[imagenet]'`.
description: local edits of overhead pictures
source: photos
render_sources: true
balance_domains: true
size: 256
place_km: 0
masks: {share: [0.028, 0.087], feather: 2}
tiles_per_scene: 0
images:
  test: {forged: 240, pristine: 480}
generators:
  autoencoder: {method: autoencode}
  paste: {method: paste}
  insert: {method: insert}
  blur: {method: blur}
  heal: {method: heal}
  inpaint: {method: inpaint}
