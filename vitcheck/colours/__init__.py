"""The colours of feature maps and difference maps, which checks and pages share."""
