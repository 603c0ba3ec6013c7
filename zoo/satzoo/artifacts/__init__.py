"""Stored models: model cards, the export directory layout, predictors and Keras loading."""
