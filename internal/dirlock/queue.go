package dirlock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// A ticket's name is its number, its heartbeat's name, and a random part so that no name is used twice.
var ticketName = regexp.MustCompile(`^([0-9]{18})-([A-Z2-7]{26})-[A-Z2-7]{8}$`)

func heartbeatOf(ticket string) string { return ticketName.FindStringSubmatch(ticket)[2] }

// tickets returns the names in a queue, front first.
func tickets(queue string) (names []string, err error) {
	entries, err := os.ReadDir(queue)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if ticketName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// join adds a ticket to the back of the queue. [ErrLost] means that it lost a race, and should be tried again.
func (l *Lock) join(queue string) (err error) {
	if l.heartbeat, err = l.dir.useHeartbeat(); err != nil {
		return err
	}
	names, err := tickets(queue)
	if err != nil {
		return err
	}
	var number int64
	if len(names) > 0 {
		number, _ = strconv.ParseInt(ticketName.FindStringSubmatch(names[len(names)-1])[1], 10, 64)
	}
	name := fmt.Sprintf("%018d-%s-%s", number+1, l.heartbeat.name, rand.Text()[:8])
	l.ticket = filepath.Join(queue, name)

	if err := os.MkdirAll(l.dir.queues, 0o700); err != nil {
		return err
	}
	if err = os.Mkdir(queue, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
		err = os.Mkdir(l.ticket, 0o700)
	}
	if errors.Is(err, fs.ErrNotExist) { // the last to leave has just removed the queue
		return ErrLost
	} else if err != nil {
		return err
	}

	// A ticket behind this one may be older, and may have found nothing ahead of it.
	if names, err = tickets(queue); err == nil && (len(names) == 0 || names[len(names)-1] != name) {
		return ErrLost
	}
	return err
}

// wait returns when the ticket is at the front.
func (l *Lock) wait(ctx context.Context) error {
	queue, name := filepath.Split(l.ticket)
	for start := time.Now(); ; {
		names, err := tickets(queue)
		if err != nil {
			return err
		}
		place := slices.Index(names, name)
		if place < 0 {
			return ErrLost
		}
		if left, err := l.dir.evict(queue, names[:place]); err != nil || left == 0 {
			return err
		}
		select {
		case <-time.After(min(time.Millisecond+time.Since(start)/10, 25*time.Millisecond)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// evict removes those of the named tickets whose heartbeat has stopped, and counts the others.
func (d *Dir) evict(queue string, names []string) (left int, err error) {
	for _, name := range names {
		stopped, err := d.stopped(heartbeatOf(name))
		if err != nil {
			return 0, err
		}
		if stopped {
			err = os.RemoveAll(filepath.Join(queue, name))
		}
		if !stopped || errors.Is(err, fs.ErrExist) { // its owner has just put a file in it
			left++
		} else if err != nil {
			return 0, err
		}
	}
	return left, nil
}

// withdraw undoes join, however far that got.
func (l *Lock) withdraw() (err error) {
	if l.ticket != "" {
		if err = removeTicket(l.ticket); err != nil {
			l.heartbeat.removeLater(l.ticket)
		}
	}
	if l.heartbeat != nil {
		l.dir.dropHeartbeat(l.heartbeat)
	}
	return err
}

func removeTicket(path string) error {
	err := os.RemoveAll(path)
	_ = os.Remove(filepath.Dir(path)) // fails unless the queue is empty
	return err
}
