"""The sources of images (picture files, IDX and CIFAR), and the scale of their pixels."""
