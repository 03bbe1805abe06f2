"""ROS 1 bags, ROS 2 bags and MCAP: what topics they hold, when each message came, and any message by its position.

`listing` finds the files of each `recording`. A `file` is an `mcap_file`, a `ros1_file` or an `sqlite_file`, and
`decoding` turns its bytes into messages.
"""
