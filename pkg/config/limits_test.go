package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/memcap"
)

func TestFileSizeLimit(t *testing.T) {
	full := login + strings.Repeat("#", MaxFileSize-len(login))
	loads(t, conf(full))
	fails(t, conf(full+"#"), "cloud.conf: the file is larger than the limit of 1 MiB")
	fails(t, files{"cloud.conf": "[Global]\nuse-clouds", "clouds.yaml": full + "#"}.source("cloud.conf"),
		"clouds.yaml: the file is larger")
}

func numbered(format string, count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, format, i)
	}
	return lines.String()
}

type hostileFile struct {
	name   string
	source Source
	want   string
}

func hostileFiles() []hostileFile {
	mergeBomb := "m0: &m0 {a: b}\n"
	for i := range 40 {
		mergeBomb += fmt.Sprintf("m%d: &m%[1]d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	long := strings.Repeat("a", 400_000)
	return []hostileFile{
		{"repeated keys", yamlFile("clouds:\n" + strings.Repeat("  a:\n", 3000)), "is on line 2 too"},
		{
			"repeated merged keys",
			yamlFile("a: &a\n" + strings.Repeat(" b:\n", 3000) + "clouds: {<<: *a}"), "line 2 too",
		},
		{"many keys", yamlFile("clouds:\n" + numbered(" k%d:\n", 40_000)), "more than 5000 keys"},
		{"many clouds", yamlFile("clouds:\n" + numbered(" k%d:\n", maxYAMLKeys)), "holds several clouds"},
		{"many values", yamlFile("clouds: [" + strings.Repeat("a,", 500_000) + "]"), "too many values"},
		{"deep nesting", yamlFile(strings.Repeat("[", 40_000)), "not valid YAML"},
		{"merge bomb", yamlFile(mergeBomb + "clouds: *m40"), "more than 5000 keys"},
		{"merge cycle", yamlFile("clouds: &a {<<: *a}"), "more than 5000 keys"},
		{"wide merge cycle", yamlFile("clouds: &a {<<: [" + strings.Repeat("*a,", 2000) + "]}"), "more than 5000"},
		{"many merges", yamlFile("a: &a {}\nclouds: {<<: [" + strings.Repeat("*a,", 4000) + "]}"), "holds no cloud"},
		{"long key", yamlFile("a: &a " + long + "\nclouds: {*a : 1}"), "the key is longer"},
		{"many lines", conf(strings.Repeat("a\n", 500_000)), "the limit is 5000"},
		{"many errors", conf(strings.Repeat("?\n", maxLines)), "more problems follow"},
		{"many tokens", conf(strings.Repeat("[", MaxFileSize)), "write a header as"},
		{"many illegal characters", conf(strings.Repeat("?", MaxFileSize)), "a name may hold only"},
		{"many unknown keys", conf("[Global]\n" + numbered("unknown-key-%d=1\n", maxLines-1)), "auth-url: is missing"},
		{"many sections", conf(numbered("[Global \"%d\"]\n", maxLines)), "more than 500 sections"},
		{"long header", conf(`[Global "` + long + "\"]\n" + strings.Repeat("region\n", 4000)), "header is longer"},
		{"long list", conf(login + "[Networking]\naddress-sort-order=" + strings.Repeat("::/0,", 200_000)), "limit"},
	}
}

func TestHostileFilesAreRefusedCheaply(t *testing.T) {
	for _, c := range hostileFiles() {
		t.Run(c.name, func(t *testing.T) {
			memcap.Run(t, 64<<20, func() {
				_, warnings, err := c.source.Load()
				if text := fmt.Sprint(err, warnings); !strings.Contains(fmt.Sprint(err), c.want) || len(text) > 16<<10 {
					t.Errorf("got %d bytes: %.300s; want %s", len(text), text, c.want)
				}
			})
		})
	}
}

func BenchmarkHostileFiles(b *testing.B) {
	for _, c := range hostileFiles() {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _, _ = c.source.Load()
			}
		})
	}
}
