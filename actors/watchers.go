package actors

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// watchers holds the feeds that a host has asked for.
type watchers struct {
	// The Runtimes push to these themselves, so frames never pass through a Pool.
	subscriptions []*messages.Subscribe
	lifecycle     feeds[messages.LifecycleEvent]
	room          feeds[messages.Room]
	lastRoom      messages.Room
}

type feeds[T interface{ Size() int }] []*messages.Feed[T]

func (f *feeds[T]) add(feed *messages.Feed[T]) {
	*f = append(slices.DeleteFunc(*f, (*messages.Feed[T]).Ended), feed)
}

// push drops the feeds that have ended. One that overflows ends with that as its reason.
func (f *feeds[T]) push(item T) {
	*f = slices.DeleteFunc(*f, func(feed *messages.Feed[T]) bool { return feed.Push(item) != nil })
}

// subscribe returns the message to send to each Runtime.
func (w *watchers) subscribe(m *messages.Subscribe) *messages.Subscribe {
	forwarded := &messages.Subscribe{Feed: m.Feed, Tree: m.Tree}
	w.subscriptions = append(slices.DeleteFunc(w.subscriptions, hasEnded), forwarded)
	return forwarded
}

func (w *watchers) watchRoom(feed *messages.Feed[messages.Room]) {
	if feed.Push(w.lastRoom) == nil {
		w.room.add(feed)
	}
}

func (w *watchers) updateRoom(room messages.Room) {
	if room != w.lastRoom {
		w.lastRoom = room
		w.room.push(room)
	}
}

func (w *watchers) end(err error) {
	for _, s := range w.subscriptions {
		s.Feed.End(err)
	}
	for _, feed := range w.lifecycle {
		feed.End(err)
	}
	for _, feed := range w.room {
		feed.End(err)
	}
}
