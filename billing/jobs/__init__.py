"""Providers that answer later. Each job ends in one settlement row, whether or not anyone comes back for it.

schedule  when a job is polled              observing  what a reply means, whoever asked for it
looking   our own requests about a job      lines      a batch's lines, and the sum of their results
poller    the loop that beat keeps going    shifts     one worker's turn at one upstream
store     the poller's reads and writes     control    status, "poll now" and retention
shown     jobs as users see them
"""
