"""One kind of input a file. To add one: a subclass of `InputType`, and a line in `INPUT_TYPES`."""

# Each is also the data set's name, for a user's own files.
IMAGES, TABLE, TEXT, EMBEDDINGS = "images", "table", "text", "embeddings"

INPUT_TYPES = {
    IMAGES: "noisy_data.schema.input_types.images:ImageInput",
    TABLE: "noisy_data.schema.input_types.table:TableInput",
    TEXT: "noisy_data.schema.input_types.text:TextInput",
    EMBEDDINGS: "noisy_data.schema.input_types.embeddings:EmbeddingInput",
}
