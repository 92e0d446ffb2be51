"""Workers on a Ray cluster. Ray only starts them: they then join the server as any worker does.

`cluster` is the server's side. Ray itself is imported only by `driver`, a process of its own, whose
end makes Ray end every `actor` and placement group.
"""
