import h5py
import numpy as np
import pytest

from nocrek.common.storage import Location
from nocrek.data.features.hdf5 import read_hdf5

SIZES = np.array([[640, 480], [1024, 683], [2048, 1536], [1000, 4000]], np.float32)
CORNERS = np.array([[0.1, 0.2, 0.25, 0.24], [0, 0, 1, 1]], np.float32)


@pytest.mark.parametrize("longest", [1024, np.inf], ids=["scaled as by nocaps", "in original pixels"])
def test_boxes_of_large_photos_keep_their_place(tmp_path, longest):
    counts = [2, 2, 1, 2]  # The third photo's one box would fit either scale.
    with h5py.File(tmp_path / "a.h5", "w") as file:  # Without num_boxes, as nocaps' extractor writes it.
        file["image_id"], file["width"], file["height"] = range(4), *SIZES.T
        boxes, features = (file.create_dataset(key, (4,), h5py.vlen_dtype(np.float32)) for key in ("boxes", "features"))
        for place, (size, count) in enumerate(zip(SIZES, counts, strict=True)):
            boxes[place] = (CORNERS[:count] * np.tile(size, 2) * min(1, longest / size.max())).ravel()
            features[place] = np.ones(count * 2048)
    for row, count in zip(read_hdf5(Location.parse(tmp_path / "a.h5"), None), counts, strict=True):
        np.testing.assert_allclose(row.corners, CORNERS[:count], atol=1e-5)
