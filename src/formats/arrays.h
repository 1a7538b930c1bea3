/* Tensors in files: NumPy's .npy and .npz, and ONNX's .pb. */
#pragma once

#include "base/tensor.h"
#include "base/text.h"

/* The most that the arrays of one .npz may take once unpacked. */
#define MAX_UNPACKED_BYTES ((uint64_t)16 << 30)

/* The tensor may view `bytes`. If it fails for want of plain numbers, the type is left TYPE_OPAQUE. */
bool npy_parse(Bytes bytes, Arena *arena, Tensor *tensor, Error *error);
/* A whole .npy file. NumPy has no bf16, so that is widened to float32. */
bool npy_format(const Tensor *tensor, Arena *arena, Bytes *bytes, Error *error);

/* Reads a .npy or a .pb. */
bool array_read_file(const char *path, Arena *arena, Tensor *tensor, Error *error);
/* Appends the archive's arrays to `tensors`. Those of text, objects or records are TYPE_OPAQUE, without data. */
bool npz_read_file(const char *path, Arena *arena, Tensors *tensors, Error *error);
bool npz_read_memory(Bytes bytes, Arena *arena, Tensors *tensors, Error *error);
/* The .npz files of a folder, with numbered names in their order; any other path stands for itself. */
bool npz_list(const char *path, Arena *arena, Strings *files, Error *error);
/* None may be a sequence. */
bool npz_write_file(const char *path, const Tensors *tensors, Error *error);
