"""Two asynchronous devices, whose streams are threads. It is as careless as an author may be: one
lock that is not re-entrant guards everything, and its own threads make garbage under it."""

import collections
import queue
import threading
import time

import numpy as np
from torch_graft import AsyncDevice, kernel


class Stream:
    def __init__(self, lock, urgent):
        self.lock, self.urgent, self.jobs = lock, urgent, queue.SimpleQueue()
        self.failure = None
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            job = self.jobs.get()
            with self.lock:
                [[] for _ in range(20)]
            try:
                job()
            except Exception as error:
                self.failure = self.failure or error
            del job

    def report(self):
        failure, self.failure = self.failure, None
        if failure:
            raise failure


class Event:
    def __init__(self, stream):
        self.stream, self.done, self.time = stream, threading.Event(), None
        stream.jobs.put(self.complete)

    def complete(self):
        self.time = time.perf_counter_ns()
        self.done.set()


class Threaded(AsyncDevice):
    name = "threaded"

    def __init__(self):
        self.lock = threading.Lock()
        self.calls, self.streams = collections.Counter(), []
        self.go = threading.Event()  # Kernels wait for it.
        self.go.set()

    def count(self, name):
        with self.lock:
            self.calls[name] += 1
            [[] for _ in range(20)]

    def probe(self, options):
        self.is_pooled = options.get("pooled", "1") == "1"
        return 2

    def open(self, index):
        self.count("open")
        self.description = f"Threads {index}"

    def allocate(self, size_bytes, index):
        self.count("allocate")
        return np.full(size_bytes, 0xFF, np.uint8)

    def free(self, storage):
        self.count("free")

    def write(self, dst, data):
        self.count(f"write {type(data).__name__}")
        dst.stream.jobs.put(
            lambda: np.copyto(dst.storage[dst.byte_range], np.frombuffer(data, "B"))
        )

    def read(self, src):
        self.count("read")
        return src.storage[src.byte_range]

    def read_pinned(self, dst, src):
        self.count("read_pinned")
        src.stream.jobs.put(lambda: np.copyto(np.frombuffer(dst, "B"), src.storage[src.byte_range]))

    def copy(self, dst, src):
        dst.stream.jobs.put(
            lambda: np.copyto(dst.storage[dst.byte_range], src.storage[src.byte_range])
        )

    def peer_copy(self, dst, src):
        self.count("peer_copy")
        self.copy(dst, src)

    def pinned_allocate(self, size_bytes):
        self.count("pinned_allocate")
        return bytearray(size_bytes)

    def pinned_free(self, buffer):
        self.count("pinned_free")

    def stream_create(self, index, urgent):
        self.streams.append(stream := Stream(self.lock, urgent))
        return stream

    def synchronize(self, stream):
        self.event_synchronize(Event(stream))

    def event_record(self, stream, timed):
        self.count("event_record")
        return Event(stream)

    def event_release(self, event):
        self.count("event_release")

    def event_query(self, event):
        if is_done := event.done.is_set():
            event.stream.report()
        return is_done

    def event_synchronize(self, event):
        event.done.wait()
        event.stream.report()

    def wait(self, stream, event):
        stream.jobs.put(event.done.wait)

    def event_elapsed(self, start, end):
        return end.time - start.time

    def array(self, x):
        return np.ndarray(x.shape, x.dtype, x.storage, x.offset_bytes, x.strides_bytes)

    @kernel("aten::add.Tensor", dtypes=["float32"], takes_strides=True, takes_numbers=True)
    def add(self, out, a, b):
        self.count("add")
        self.call.stream.jobs.put(lambda: self.go.wait() and np.add(a, b, out=out))

    @kernel("aten::neg", dtypes=["float32"])
    def neg(self, out, x):
        self.call.stream.jobs.put(lambda: 1 / 0)
