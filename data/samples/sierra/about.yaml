description: the Sierra sample (one aerial image of 40 x 40 m of forest at Soaproot Saddle, California)
terms: Imagery of the National Ecological Observatory Network, free to use with credit. Boxes by the DeepForest authors (MIT)
