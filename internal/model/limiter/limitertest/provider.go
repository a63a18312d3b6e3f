// Package limitertest models providers' limits, for the limiter's simulation and for the benchmark.
package limitertest

import (
	"math"
	"net/http"
	"time"
)

// A Refusal is a provider's answer to a request. The zero value accepts it.
type Refusal struct {
	Status     int
	RetryAfter time.Duration // whole seconds
}

// TooMany is a 429 with no Retry-After.
var TooMany = Refusal{Status: http.StatusTooManyRequests}

// A Provider answers a request that arrives at a time, while it is serving a number of calls.
// It is not safe for concurrent use.
type Provider func(at time.Duration, serving int) Refusal

// AtOnce serves n calls at once.
func AtOnce(n int, refusal Refusal) Provider {
	return func(_ time.Duration, serving int) Refusal {
		if serving >= n {
			return refusal
		}
		return Refusal{}
	}
}

// Windows allows quota calls in each window. The first window began offset before time zero.
func Windows(quota int, window, offset time.Duration, withRetryAfter bool) Provider {
	var end time.Duration
	var used int
	return func(at time.Duration, _ int) Refusal {
		if at += offset; at >= end {
			end, used = at.Truncate(window)+window, 0
		}
		if used++; used <= quota {
			return Refusal{}
		}
		refusal := TooMany
		if withRetryAfter {
			refusal.RetryAfter = time.Duration(math.Ceil((end - at).Seconds())) * time.Second
		}
		return refusal
	}
}

// Bucket is a token bucket that starts full.
func Bucket(perSecond float64, size int) Provider {
	tokens, last := float64(size), time.Duration(0)
	return func(at time.Duration, _ int) Refusal {
		tokens, last = min(float64(size), tokens+perSecond*(at-last).Seconds()), at
		if tokens < 1 {
			return TooMany
		}
		tokens--
		return Refusal{}
	}
}

// Outage answers 503 for a while, and otherwise has no limit.
func Outage(from, length time.Duration) Provider {
	return func(at time.Duration, _ int) Refusal {
		if from <= at && at < from+length {
			return Refusal{Status: http.StatusServiceUnavailable}
		}
		return Refusal{}
	}
}
