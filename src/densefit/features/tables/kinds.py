"""The kinds of column that a model file may hold."""

from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Boolean, Date, Number, Text

AnyColumn = Number | Boolean | Date | Category | Text
