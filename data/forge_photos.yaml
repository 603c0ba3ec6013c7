# Training data for the recipe detector_photos: 8-bit overhead pictures of any source and pixel size.
# Pass --data with train/SOURCE/ and validation/SOURCE/ directories, with other sources in validation than in
# train. Scenes of more than 8 bits are rendered in true color.
# Needs `pip install 'satzoo[imagenet]'`. The autoencoder takes about 2 s per image on 2 CPU cores.
description: regenerated and retouched overhead pictures
source: photos
render_sources: true
balance_domains: true
rescale: [0.35, 0.9] # Thumbnails and basemaps are reduced, which makes their detail unusually sharp.
rescaled_share: 0.15
size: 256
place_km: 0
masks: {share: [0.028, 0.11], feather: 2}
tiles_per_scene: 0
images:
  train: {forged: 1085, pristine: 3600}
  validation: {forged: 180, pristine: 630}
generators:
  # Training blends whole forgeries into their pristine counterparts and retouches on the fly, so it needs few
  # stored local edits.
  autoencoder: {method: autoencode, whole: true, train_weight: 9}
  decoder: {method: resynthesize, whole: true, train_weight: 14}
  autoencoder_local: {method: autoencode}
  decoder_local: {method: resynthesize}
  paste: {method: paste, train_weight: 2}
  insert: {method: insert}
  blur: {method: blur}
  heal: {method: heal}
  inpaint: {method: inpaint}
