"""The layouts of the tables that can be imported: for each column, the headings that it is read from."""

from nocrek.common.rows import Columns, Layout
from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS

PATH_COLUMNS = {key: (key, *spec.headings) for key, spec in PHOTO_FIELDS.items()}
"""A table may have several columns of photos, so each heading is a column of its own."""
OPTION_COLUMNS = ("first option", "second option", "third option")

_PLAIN: Columns = {
    "name": ("names", "word", "product name"),
    **{key: spec.headings for key, spec in TEXT_FIELDS.items()},
    **{heading: () for headings in PATH_COLUMNS.values() for heading in headings},
    **{key: () for spec in PHOTO_FIELDS.values() for key in (spec.count_key, spec.base64_key)},
}
# A shop's further columns:
#   product key          is shared by the rows of one product
#   parent               holds the SKU of the row's product, or "id:" and its id
#   sku                  is the id, where the table has it
#   product gallery      has photos of the product as a whole, where the others are of the row's variant
#   short description    stands in for an empty description
#   product category     is a second source of the kind
#   first option, ...    say what sets the variant apart
_SHOPIFY: Columns = {
    "product key": ("handle", "url handle"),
    "name": ("title",),
    "definition": ("body html", "description"),
    "sku": ("variant sku",),
    "kind": ("type", "custom product type", "product type"),
    "product category": ("standardized product type", "google shopping google product category"),
    "product gallery": ("image src", "product image url"),
    "image": ("variant image", "variant image url"),
    **{column: (f"option{number} value",) for number, column in enumerate(OPTION_COLUMNS, 1)},
}
_GOOGLE_MERCHANT: Columns = {
    "product key": ("item group id",),
    "name": ("title",),
    "short description": ("summary",),  # As Atom calls it.
    "kind": ("product type",),
    "product category": ("google product category",),
    "image link": (),
    "image": ("image link",),
    "images": ("additional image link", "additional image links"),
    **dict(zip(OPTION_COLUMNS, [("color", "colour"), ("pattern",), ("material",)], strict=True)),
}
_WOOCOMMERCE: Columns = {
    "visibility in catalog": ("is featured", "regular price", "short description", "categories"),
    "parent": (),
    "sku": (),
    "short description": (),
    "kind": ("categories", "category"),
    **{column: (f"attribute {number} value(s)",) for number, column in enumerate(OPTION_COLUMNS, 1)},
}

FEED: Layout = ({**_PLAIN, **_GOOGLE_MERCHANT}, ("name",))
SHOPS: tuple[Layout, ...] = (
    ({**_PLAIN, **_SHOPIFY}, ("name", "product key")),
    (FEED[0], ("name", "image link")),
    ({**_PLAIN, **_WOOCOMMERCE}, ("name", "visibility in catalog")),
)
"""A table is a shop's if it has the two columns named here."""
PLAIN: Layout = (_PLAIN, ("name",))
