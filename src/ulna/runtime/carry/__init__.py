"""The option `carry`: outputs that stay in the network, and become inputs of its next run.

A tensor that grows, such as a decoder's cache of keys, is stored with its growing axis first. Its next value then
starts with the very bytes of its present one, so both lie in one block of memory that has room to spare, and a run
writes only the new rows. Those usually lie past the end of the present value, so a run that fails has not changed it.
Any that it writes over go to a journal first.

    pairs       which output goes to which input, and which axis grows
    planning    the changes to a graph and to its plan
    holding     the arrays, from one run to the next
    journal     undoing a run that failed
"""
