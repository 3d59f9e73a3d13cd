package model

import (
	"strconv"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// These follow the name of a member that we set to weight 0. A batch of members carries names, and
// not tags, on every release of Octavia.
const (
	weightMark   = " [moorline.io/weight="
	drainingMark = " draining="
)

// Tuning is a member's name and weight from before we set that to 0.
type Tuning struct {
	Name   string
	Weight int
	// DrainingSince is zero unless the member is to go.
	DrainingSince time.Time
}

// TuningOf reads the mark, if there is one. A weight that the operator has set since then counts.
func TuningOf(member octavia.MemberSpec) Tuning {
	name, mark, marked := strings.Cut(member.Name, weightMark)
	tuning := Tuning{Name: name, Weight: member.Weight}
	if !marked {
		return tuning
	}
	weight, since, _ := strings.Cut(strings.TrimSuffix(mark, "]"), drainingMark)
	if earlier, err := strconv.Atoi(weight); member.Weight == 0 && err == nil {
		tuning.Weight = earlier
	}
	tuning.DrainingSince, _ = time.Parse(time.RFC3339, since)
	return tuning
}

// Marked gives the name with the mark.
func (t Tuning) Marked() string {
	mark := weightMark + strconv.Itoa(t.Weight)
	if !t.DrainingSince.IsZero() {
		mark += drainingMark + t.DrainingSince.UTC().Format(time.RFC3339)
	}
	return ownership.Cut(t.Name, ownership.MaxText-len(mark+"]")) + mark + "]"
}
