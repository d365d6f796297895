"""The device `acme`. Put the driver's calls in place of the bytearray's."""

from torch_graft import Device, Operand


class Accelerator(Device):
    name = "acme"

    def allocate(self, size_bytes: int, index: int) -> memoryview:
        """What it returns comes back as each operand's `storage`, and is freed by being dropped."""
        return memoryview(bytearray(size_bytes))

    def write(self, dst: Operand, data: bytes | memoryview) -> None:
        dst.storage[dst.byte_range] = data

    def read(self, src: Operand) -> bytes:
        return bytes(src.storage[src.byte_range])

    def copy(self, dst: Operand, src: Operand) -> None:
        self.write(dst, src.storage[src.byte_range])
