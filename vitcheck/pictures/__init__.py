"""Features, images and labels in the small forms that reports draw."""
