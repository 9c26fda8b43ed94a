"""Our own queued calls, and the engines that serve them.

fitting   saving an engine           inputs    a queued input as a provider's request
queue     enqueue, cancel and read   claims    a lease and a reservation, in one transaction
attempts  one try, and what follows  worker    keeps many attempts in flight
runners   the operator's machines    sweeps    lapsed leases, handovers and retention
health    durations, timeouts and the engine that pauses itself
"""
