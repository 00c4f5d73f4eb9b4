# Every trial runs to its end.
name: fifo
