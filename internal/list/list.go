// Package list is an intrusive doubly linked list: each value embeds its Element, so insertion allocates
// nothing. container/list would allocate for every waiter.
package list

import "iter"

// Element is a value's node in at most one List.
type Element[T any] struct {
	Value      T
	prev, next *Element[T]
}

// List is empty at its zero value.
type List[T any] struct {
	front  *Element[T]
	length int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.length }

// Front returns the first value, or the zero value.
func (l *List[T]) Front() (value T) {
	if l.length == 0 {
		return value
	}
	return l.front.Value
}

// Back returns the last value, or the zero value.
func (l *List[T]) Back() (value T) {
	if l.length == 0 {
		return value
	}
	return l.front.prev.Value
}

// PushBack adds a value at the end.
func (l *List[T]) PushBack(element *Element[T]) {
	l.length++
	if l.length == 1 {
		l.front = element
		element.prev, element.next = element, element
		return
	}
	element.prev, element.next = l.front.prev, l.front
	element.prev.next, element.next.prev = element, element
}

// PushFront adds a value at the start.
func (l *List[T]) PushFront(element *Element[T]) {
	l.PushBack(element)
	l.front = element
}

// Remove removes an element that is in the list.
func (l *List[T]) Remove(element *Element[T]) {
	element.prev.next, element.next.prev = element.next, element.prev
	l.length--
	if l.length == 0 {
		l.front = nil
	} else if l.front == element {
		l.front = element.next
	}
	element.prev, element.next = nil, nil
}

// All yields the values in order. The loop may remove the current one.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for element, remaining := l.front, l.length; remaining > 0; remaining-- {
			next := element.next
			if !yield(element.Value) {
				return
			}
			element = next
		}
	}
}
