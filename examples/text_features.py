"""A column of text as features: python examples/text_features.py logs.parquet COLUMN out.parquet [MODEL]

It adds `COLUMN_words`, a list of labels. With a model on the Hugging Face Hub, such as Xenova/all-MiniLM-L6-v2, it also
adds `COLUMN_embedding`, a vector. That needs `pip install huggingface-hub onnxruntime "tokenizers>=1"`.
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def words(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    letters = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]+", " ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(letters))


def embeddings(texts: pa.ChunkedArray, model: str) -> pa.Array:
    """The mean of each text's token vectors, at unit length, as in Sentence-BERT (Reimers and Gurevych, 2019)."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).compile()
    session = InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    distinct, means = texts.fill_null("").combine_chunks().dictionary_encode(), []
    for start in range(0, len(distinct.dictionary), 64):
        some = distinct.dictionary[start : start + 64].to_pylist()
        tokens = tokenizer.encode_batch(some, padding=Padding(), truncation=Truncation(128))
        ids, mask = np.array([text.ids for text in tokens]), np.array([text.attention_mask for text in tokens])
        (vectors,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        sums = np.einsum("btd,bt->bd", vectors, mask.astype(np.float32))
        means.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    matrix = np.concatenate(means)
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]).take(distinct.indices)


if __name__ == "__main__":
    path, column, out, *model = sys.argv[1:]
    logs = pq.read_table(path)
    logs = logs.append_column(f"{column}_words", words(logs[column]))
    pq.write_table(logs.append_column(f"{column}_embedding", embeddings(logs[column], *model)) if model else logs, out)
