/* Compiled code with the name of its entry point, in one block that `save` can write as it is. The
 * name is the kernel's label, which profilers show, and which `load` is not told. */
#ifndef GRAFT_DEVICES_COMMON_IMAGES_H
#define GRAFT_DEVICES_COMMON_IMAGES_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGE_LABEL_BYTES = 64 };

typedef struct code_image {
  size_t size_bytes; /* Of all of it. */
  char label[IMAGE_LABEL_BYTES];
  _Alignas(16) char code[];
} code_image;

/* Each returns an image for free(), or NULL if there is no memory. This one's code is zeros. */
static inline code_image *image_create(const char *label, size_t code_bytes) {
  code_image *image = calloc(sizeof *image + code_bytes, 1);
  if (!image) return NULL;
  image->size_bytes = sizeof *image + code_bytes;
  snprintf(image->label, sizeof image->label, "%s", label);
  return image;
}

static inline code_image *image_copy(const void *saved, size_t size_bytes) {
  code_image *image = malloc(size_bytes);
  return image ? memcpy(image, saved, size_bytes) : NULL;
}

#endif
