"""Each library's way from a photo to a whole model's predictions."""
