// Shape functions, and the one layout of an op's results: see runtime/dispatch/layout.h.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// A tensor of the device that has no memory, and that may be resized at will.
at::Tensor phantom(c10::Device device, caffe2::TypeMeta dtype, c10::IntArrayRef sizes,
                   c10::IntArrayRef strides);

// The results of PyTorch's shape function, which have no memory. Raises if there is none, or if
// it refuses the arguments.
torch::jit::Stack run_shape_function(const c10::OperatorHandle &op, Arguments args);

// describe_values, for tensors that have no memory. Their sizes and strides are copied.
graft_described describe_geometry(const Operator *op, Arguments values, graft_arena *arena);

// For the tracer, whose tensors are on the meta device. By result, a tuple of sizes and strides, or
// None.
c10::IValue predict_layouts(const Operator &op, Arguments args);

}  // namespace graft
