"""Earlier names, until their callers have moved."""


def random_group_folds(*arguments):
    module = __import__("importlib").import_module("densefit.training.out_of_fold")
    return module.random_group_folds(*arguments)


# ruff: noqa: ANN002, ANN201
