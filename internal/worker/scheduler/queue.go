package scheduler

// queue is a doubly linked list of sessions. Unlike container/list it allocates nothing, as the links are in the sessions.
type queue struct {
	first, last *link
	len         int
}

// link is a session's place in at most one queue.
type link struct {
	session    *session
	queue      *queue
	prev, next *link
}

// front returns the session that has been in the queue for longest, or nil.
func (q *queue) front() *session {
	if q.first == nil {
		return nil
	}
	return q.first.session
}

// join moves the link to the end of a queue.
func (l *link) join(q *queue) {
	l.leave()
	l.queue, l.prev = q, q.last
	if q.last == nil {
		q.first = l
	} else {
		q.last.next = l
	}
	q.last = l
	q.len++
}

func (l *link) leave() {
	q := l.queue
	if q == nil {
		return
	}
	if l.prev == nil {
		q.first = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		q.last = l.prev
	} else {
		l.next.prev = l.prev
	}
	l.queue, l.prev, l.next = nil, nil, nil
	q.len--
}
