"""`tollbook drill`: a storm of faults on a throwaway installation, and then two sets of books compared.

run        the whole of it, in order
site       the installation's processes; `link` is its line to PostgreSQL
settings   what those processes run under; `patches` shortens their waits and removes safeguards
requests   what is asked for, and all that each side saw of it
traffic    the callers; `providers` are the simulators, which keep their own bill
faults     what goes wrong, and when
books      the comparison; `leaks` is the search for secrets; `report` prints both
"""
