package actors

import (
	"errors"
	"fmt"
	"log/slog"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/troupe/troupe/messages"
)

func logLifecycle(logger *zap.Logger, e messages.LifecycleEvent) {
	level := zapcore.InfoLevel
	fields := []zap.Field{zap.String("event", string(e.Kind)), zap.Int("runtime", e.Runtime)}
	if e.PID != 0 {
		fields = append(fields, zap.Int("pid", e.PID))
	}
	switch e.Kind {
	case messages.LifecycleRung, messages.LifecycleExit:
		fields = append(fields, zap.String("rung", e.Rung))
	case messages.LifecycleFailure:
		level, fields = zapcore.WarnLevel, append(fields, causeField(e.Err))
	case messages.LifecycleBackoff:
		fields = append(fields, zap.Duration("delay", e.Delay))
	case messages.LifecycleRecycle:
		fields = append(fields, zap.String("reason", e.Reason))
	}
	logger.Log(level, "runtime "+string(e.Kind), fields...)
}

// causeField describes err without the runtime's stderr, which may quote a prompt or a key.
func causeField(err error) zap.Field {
	if brief := slog.LogValuer(nil); errors.As(err, &brief) {
		return zap.String("cause", brief.LogValue().String())
	}
	return zap.String("cause", err.Error())
}

// logPanic logs the stack, if err is a panic. It logs only the type of the value, which may hold users' text.
func logPanic(logger *zap.Logger, err error) {
	if p, ok := err.(*messages.PanicError); ok { //nolint:errorlint // a wrapped panic was logged where it happened
		logger.Error("recovered a panic", zap.String("type", fmt.Sprintf("%T", p.Value)), zap.String("stack", p.Stack))
	}
}
