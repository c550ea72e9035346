"""One kind of input a file. To add one: a subclass of `InputType`, and a line in `INPUT_TYPES`."""

IMAGES, TABLE = "images", "table"  # also the data set's name, for a user's own files

INPUT_TYPES = {
    IMAGES: "noisy_data.schema.input_types.images:ImageInput",
    TABLE: "noisy_data.schema.input_types.table:TableInput",
}
