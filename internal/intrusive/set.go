// Package intrusive has a set whose members store their own index, so that adding and removing take constant time
// and allocate nothing.
package intrusive

import "iter"

// Set is an unordered set of pointers. The zero value is empty.
type Set[T any] struct{ entries []entry[T] }

type entry[T any] struct {
	member *T
	index  *Index
}

// Index is a member's 1-based position in a Set, or 0 while it is not in the set. Only the Set changes it.
type Index int

// Add inserts member, which must keep index at a fixed address. It does nothing if member is in the set.
func (s *Set[T]) Add(member *T, index *Index) {
	if *index == 0 {
		s.entries = append(s.entries, entry[T]{member, index})
		*index = Index(len(s.entries))
	}
}

// Remove deletes the member that has index. It does nothing if that member is not in the set.
func (s *Set[T]) Remove(index *Index) {
	if *index == 0 {
		return
	}
	last := len(s.entries) - 1
	s.entries[*index-1] = s.entries[last]
	*s.entries[last].index = *index
	s.entries = s.entries[:last]
	*index = 0
}

// Len returns the number of members.
func (s *Set[T]) Len() int { return len(s.entries) }

// All yields the members. The set must not change during the iteration.
func (s *Set[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, entry := range s.entries {
			if !yield(entry.member) {
				return
			}
		}
	}
}
