"""Readers of images: picture files, folders, lists, IDX and CIFAR."""
