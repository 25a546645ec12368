"""Average-linkage clustering by the nearest-neighbor chain: Murtagh (1983), The Computer Journal 26(4)."""

from libc.string cimport memmove

import numpy as np


# A cluster has the index of its last member.
cdef struct Clusters:
    Py_ssize_t size, count
    # Between two clusters, their average distance. Between members of one cluster, their cophenetic distance.
    double* distances
    Py_ssize_t* indices  # of the `count` clusters, ascending
    Py_ssize_t* member_counts
    Py_ssize_t* next_members  # the members of a cluster form a cycle


cdef Py_ssize_t _find_nearest(const Clusters* clusters, Py_ssize_t cluster, Py_ssize_t nearest) noexcept nogil:
    """Return the nearest other cluster. A tie goes to the initial `nearest`, so that the chain has no cycle."""
    cdef const double* row = clusters.distances + cluster * clusters.size
    cdef double min_distance = row[nearest]
    cdef Py_ssize_t k, other
    for k in range(clusters.count):
        other = clusters.indices[k]
        if row[other] < min_distance and other != cluster:
            nearest, min_distance = other, row[other]
    return nearest


cdef void _merge_clusters(Clusters* clusters, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    cdef Py_ssize_t size = clusters.size, low_count = clusters.member_counts[low], position = 0, i = low, j = high, k
    cdef Py_ssize_t high_count = clusters.member_counts[high]
    cdef Py_ssize_t* next_members = clusters.next_members
    cdef double* distances = clusters.distances
    cdef double height = distances[low * size + high], to_low, to_high, average
    while clusters.indices[position] != low:
        position += 1
    clusters.count -= 1
    memmove(clusters.indices + position, clusters.indices + position + 1,
            (clusters.count - position) * sizeof(Py_ssize_t))
    for position in range(clusters.count):
        k = clusters.indices[position]
        if k != high:
            to_low, to_high = distances[low * size + k], distances[high * size + k]
            average = (low_count * to_low + high_count * to_high) / (low_count + high_count)
            # An average that is rounded below both of its terms could lead the chain into a cycle.
            distances[high * size + k] = distances[k * size + high] = max(average, min(to_low, to_high))
    for _ in range(low_count):
        for _ in range(high_count):
            distances[i * size + j] = distances[j * size + i] = height
            j = next_members[j]
        i = next_members[i]
    next_members[low], next_members[high] = next_members[high], next_members[low]
    clusters.member_counts[high] += low_count


cdef void _build_tree(Clusters* clusters, Py_ssize_t* chain) noexcept nogil:
    cdef Py_ssize_t length = 0, nearest
    while clusters.count > 1:
        if length <= 1:
            chain[0] = chain[0] if length else clusters.indices[0]
            chain[1], length = _find_nearest(clusters, chain[0], clusters.indices[chain[0] == clusters.indices[0]]), 2
        nearest = _find_nearest(clusters, chain[length - 1], chain[length - 2])
        if nearest == chain[length - 2]:
            _merge_clusters(clusters, min(nearest, chain[length - 1]), max(nearest, chain[length - 1]))
            length -= 2
        else:
            chain[length] = nearest
            length += 1


def convert_to_cophenetic(double[:, ::1] distances not None):
    """Replace each distance by the height at which average linkage joins its pair.

    Only the upper triangle is read. Distances are clipped to [0, 2], the range of 1 - correlation, and NaN counts as 0.
    """
    cdef Py_ssize_t size = distances.shape[0], i, j
    if distances.shape[1] != size:
        raise ValueError(f"distances has shape {np.shape(distances)}, expected a square matrix.")
    cdef Py_ssize_t[:, ::1] work = np.empty((4, size), np.intp)
    cdef Clusters clusters = Clusters(size=size, count=size, distances=&distances[0, 0], indices=&work[0, 0],
                                      member_counts=&work[1, 0], next_members=&work[2, 0])
    with nogil:
        for i in range(size):
            clusters.indices[i], clusters.member_counts[i], clusters.next_members[i] = i, 1, i
            for j in range(i + 1, size):
                distances[i, j] = distances[j, i] = min(distances[i, j], 2.0) if distances[i, j] > 0 else 0.0
        _build_tree(&clusters, &work[3, 0])
