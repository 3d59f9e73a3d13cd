package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/moorline/moorline/tests/framework"
)

// ticksPerSecond is the unit of times in /proc on every architecture.
const ticksPerSecond = 100

func (r run) procFields(program *framework.Program, file, after string) []string {
	r.b.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", program.PID(), file))
	r.must(err)
	_, rest, _ := strings.Cut(string(text), after)
	return strings.Fields(rest)
}

func (r run) number(text string) float64 {
	r.b.Helper()
	value, err := strconv.ParseFloat(text, 64)
	r.must(err)
	return value
}

// cpuSeconds is the user and system time that the program has used so far.
func (r run) cpuSeconds(program *framework.Program) float64 {
	const user, system = 11, 12 // Counted from the field after the program's name.
	fields := r.procFields(program, "stat", ") ")
	return (r.number(fields[user]) + r.number(fields[system])) / ticksPerSecond
}

// peakMiB is the most resident memory that the program has had.
func (r run) peakMiB(program *framework.Program) float64 {
	return r.number(r.procFields(program, "status", "VmHWM:")[0]) / 1024
}
