"""A score for each image and class: mammography, which has one class, and multilabel."""
