"""Pure tensor functions. B is the batch, N the patches, D the width; (h, w) is the patch grid."""
