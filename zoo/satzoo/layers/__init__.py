"""Keras layers that the models are built from.

A `.keras` file stores weights under the names of layer classes and of attributes that hold layers. Renaming
a class with weights, or such an attribute, makes existing files unreadable.
"""
