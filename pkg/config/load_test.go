package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const login = `[Global]
auth-url = https://keystone.example/v3
username = demo
password = hunter2
tenant-name = shop
domain-name = Default
`

// files maps paths to contents, and names that start with $ to environment variables.
type files map[string]string

func (f files) source(paths ...string) Source {
	return Source{
		Paths:  paths,
		Clouds: []string{""},
		Getenv: func(name string) string { return f["$"+name] },
		Open: func(path string) (io.ReadCloser, error) {
			content, ok := f[path]
			if !ok {
				return nil, fs.ErrNotExist
			}
			return io.NopCloser(strings.NewReader(content)), nil
		},
	}
}

func conf(content string) Source { return files{"cloud.conf": content}.source("cloud.conf") }

// loads expects success with exactly one warning for each of the given texts.
func loads(t *testing.T, s Source, wantWarnings ...string) *Config {
	t.Helper()
	c, warnings, err := s.Load()
	if err != nil {
		t.Fatal(err)
	}
	expectProblems(t, warnings, wantWarnings)
	return c
}

// fails expects exactly one error for each of the given texts.
func fails(t *testing.T, s Source, want ...string) {
	t.Helper()
	_, warnings, err := s.Load()
	invalid, ok := errors.AsType[*InvalidError](err)
	if !ok {
		t.Fatalf("got %v, want %q", err, want)
	}
	expectProblems(t, invalid.Problems, want)
	if strings.Contains(fmt.Sprint(warnings), "hunter") {
		t.Errorf("a warning holds the secret: %v", warnings)
	}
}

func expectProblems(t *testing.T, got []Problem, want []string) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(p Problem, text string) bool { return strings.Contains(p.String(), text) }) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	if strings.Contains(fmt.Sprint(got), "hunter") {
		t.Errorf("a problem holds the secret: %v", got)
	}
}

func TestDefaults(t *testing.T) {
	c := loads(t, conf(login))
	lb := c.LoadBalancer
	got := fmt.Sprintln(lb.Enabled, lb.Provider, lb.Method, lb.MonitorDelay, lb.MonitorTimeout, lb.MonitorMaxRetries,
		lb.MonitorMaxRetriesDown, lb.CascadeDelete, lb.IngressHostnameSuffix, lb.ContainerStore, lb.MaxSharedLB,
		c.Metadata.SearchOrder, c.Metadata.RequestTimeout)
	const want = "true amphora ROUND_ROBIN 5s 3s 1 3 true nip.io barbican 2 [configDrive metadataService] 1m0s\n"
	if got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestValues(t *testing.T) {
	c := loads(t, conf(login+`os-endpoint-type = internalURL
tls-insecure =
[LoadBalancer]
create-monitor
cascade-delete = "OFF"
lb-provider =
lb-method = least_connections
monitor-delay = 7
monitor-timeout = 1m30s
monitor-max-retries = 010
max-shared-lb = 0x10
[Networking]
public-network-name = dropped
public-network-name
public-network-name = a, b
public-network-name = c
address-sort-order = 10.1.2.3/8, nonsense fd00::/8
[Metadata]
request-timeout = 0
search-order = metadataservice , configDrive
[LoadBalancerClass "Wide"]
subnet-id = s
[loadbalancerclass "Wide"]
network-id = n
`), `cloud.conf:23: [Networking] address-sort-order: "nonsense" is skipped`)
	lb := c.LoadBalancer
	for _, check := range [][2]any{
		{c.Cloud.EndpointType, "internal"}, {c.Cloud.TLSInsecure, false},
		{lb.CreateMonitor, true}, {lb.CascadeDelete, false}, {lb.Provider, ""}, {lb.Method, "LEAST_CONNECTIONS"},
		{lb.MonitorDelay, 7 * time.Second}, {lb.MonitorTimeout, 90 * time.Second},
		{lb.MonitorMaxRetries, 10}, {lb.MaxSharedLB, 16},
		{c.Networking.PublicNetworkNames, []string{"a, b", "c"}},
		{fmt.Sprint(c.Networking.AddressSortOrder), "[10.0.0.0/8 fd00::/8]"},
		{c.Metadata.RequestTimeout, time.Minute}, {c.Metadata.SearchOrder, []string{MetadataService, ConfigDrive}},
		{c.LoadBalancerClasses, map[string]LoadBalancerClass{"Wide": {SubnetID: "s", NetworkID: "n"}}},
	} {
		if !reflect.DeepEqual(check[0], check[1]) {
			t.Errorf("got %#v, want %#v", check[0], check[1])
		}
	}
}

// asSaved returns a file as editors and templates leave it.
func asSaved(t *testing.T, clean string) map[string]string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          wide,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"stray blanks":    "\n  " + strings.ReplaceAll(clean, "\n", "  \n\n  "),
		"no last newline": strings.TrimSpace(clean),
		"letter case": strings.NewReplacer("Global", "GLOBAL", "username", "UserName", "auth", "Auth", "clouds",
			"Clouds").Replace(clean),
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for path, clean := range map[string]string{"cloud.conf": login, "clouds.yaml": oneCloud} {
		want := loads(t, files{path: clean}.source(path))
		for name, content := range asSaved(t, clean) {
			t.Run(path+" "+name, func(t *testing.T) {
				if got := loads(t, files{path: content}.source(path)); !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v", got.Cloud)
				}
			})
		}
	}
}

func TestNoBreakSpacesAreNeverMisread(t *testing.T) {
	got := loads(t, conf(login+"# a\u00a0comment\nregion =\u00a0one\npassword = a\u00a0b\n")).Cloud
	if got.Region != "one" || got.Password != "a\u00a0b" {
		t.Errorf("got region %q and password %q", got.Region, string(got.Password))
	}
	fails(t, conf(login+"region\u00a0= one\n"), "cloud.conf:7: a name may hold only letters, digits and -, with plain")
	fails(t, yamlFile("clouds:\n\u00a0\u00a0one:\n\u00a0\u00a0\u00a0\u00a0auth:\n"), "by plain spaces")
	loads(t, yamlFile(oneCloud+"\u00a0\u00a0\u00a0\u00a0cacert: /ca\n"), "clouds.yaml:12: cacert: is ignored; indent")
}

func TestTheAttachLimitIsDetectedUnlessOneIsGiven(t *testing.T) {
	for keys, want := range map[string]bool{
		"": true, "node-volume-attach-limit=0": false, "detect-attach-limit=false": false,
		"node-volume-attach-limit=20\ndetect-attach-limit": true,
	} {
		if got := loads(t, conf(login+"[BlockStorage]\n"+keys)).BlockStorage.DetectAttachLimit; got != want {
			t.Errorf("%q: got %t", keys, got)
		}
	}
}

func TestAnIgnoredRestrictionRefusesTheFile(t *testing.T) {
	const internal = "write it as internal-lb under [LoadBalancer]"
	for lines, want := range map[string]string{
		"[LoadBalancer]\ninternal-lbs=true":                    "cloud.conf:8: [LoadBalancer] internal-lbs: would be",
		"[LoadBalancer]\ninternal":                             internal,
		"[LoadBalancer]\nuse-internal-load-balancer=yes":       internal,
		"[LoadBalancers]\ninternal-lb=true":                    internal,
		"[Octavia]\nintrenal-lb=true":                          internal,
		"[LoadBalancer \"a\"]\ninternal-lb=true":               internal,
		"[LoadBalancerClass \"a\"]\ninternal-lb=true":          internal,
		"internal-lb=true":                                     internal,
		"[LoadBalancer]\nfloating-network=private":             "as floating-network-id",
		"[LoadBalancerClass]\nfloating-subnet=private":         "as floating-subnet under",
		"[LoadBalancer]\nmax-shared-lbs=0":                     "as max-shared-lb",
		"[InstanceGroup]\nuser-data-namespace=workers":         "under [InstanceGroups]",
		strings.Repeat("a=b\n", 2*maxProblems) + "internal-lb": internal,
	} {
		fails(t, conf(login+lines), want)
	}
	for _, lines := range []string{
		"internal-lb=false", "[LoadBalancer]\nfloating-network=", "[Networking]\ninternal-network=a",
		"[Network]\ninternal-network-name=a", "[LoadBalancer]\nmonitor-interval=5", "[LoadBalancers]\nsubnet-id=a",
	} {
		if _, warnings, err := conf(login + lines).Load(); err != nil || len(warnings) != 1 {
			t.Errorf("%q: got %v, %v, want one warning", lines, warnings, err)
		}
	}
}

func TestAllProblemsComeTogether(t *testing.T) {
	fails(t, conf(`[Global]
username = demo
[LoadBalancer]
internal-lb = ture
lb_method = x
monitor-delay = soon
max-shared-lb
[Metadata]
search-order = dmi
`),
		"cloud.conf:5: names are written with - and not _",
		`cloud.conf:4: [LoadBalancer] internal-lb: "ture" is not true or false`,
		`cloud.conf:6: [LoadBalancer] monitor-delay: "soon" is not seconds, or a duration`,
		"cloud.conf:7: [LoadBalancer] max-shared-lb: has no value",
		`cloud.conf:9: [Metadata] search-order: "dmi"`,
		"cloud.conf:1: [Global] auth-url: is missing",
		"no credentials are given")
}

func TestUnknownAndRetiredKeysAreWarnings(t *testing.T) {
	c := loads(t, conf(login+`project-id = p
endpoint-type = admin
regoin = r
router-id = r
hunter3abc==
[LoadBalancers]
enabled = false
[LoadBalancer]
use-octavia = true
node-security-group = g
[BlockStorage]
bs-version = v2
trust-device-path = true
[Route "x"]
`),
		"cloud.conf:7: [Global] project-id: unknown key, ignored; did you mean tenant-id?",
		"did you mean os-endpoint-type?", "did you mean region?", "it belongs in [Route]",
		"cloud.conf:11: [Global]: an unknown key with no value",
		"did you mean LoadBalancer?", "use-octavia: is retired", "bs-version: is retired", "takes no name",
		"node-security-group: has no effect", "trust-device-path: has no effect")
	if !c.LoadBalancer.Enabled || c.LoadBalancer.NodeSecurityGroup != "" || c.BlockStorage.TrustDevicePath ||
		c.Cloud.ProjectID != "" {
		t.Errorf("an ignored key acted: %+v", c)
	}
}

func TestRetiredKeysActBesideTheirNewOnes(t *testing.T) {
	c := loads(t, conf(login+"[LoadBalancer]\nnode-security-group=g\nmanage-node-security-group=true\n"+
		"[BlockStorage]\ntrust-device-path=true\ndevice-path-fallback=true\n"))
	if c.LoadBalancer.NodeSecurityGroup != "g" || !c.BlockStorage.TrustDevicePath {
		t.Errorf("got %+v", c)
	}
	fails(t, conf(login+"[LoadBalancer]\nmanage-node-security-group=true\n"), "needs node-security-group")
}

func TestLaterFilesOverrideKeyByKey(t *testing.T) {
	s := files{"a": login + "region=one\n", "b": "[Global]\nregion=two\n"}.source("a", "missing", "b")
	fails(t, s, "missing: cannot be read")
	s.SkipMissing = true
	if c := loads(t, s); c.Cloud.Region != "two" || c.Cloud.Username != "demo" {
		t.Errorf("got %+v", c.Cloud)
	}
}

func TestOnlyTheNeededCloudsMustWork(t *testing.T) {
	s := conf("[Global]\nregion=unnamed\nca-file=/absent\n" + strings.Replace(login, "[Global]", `[Global "east"]`, 1))
	s.Clouds = []string{"east"}
	if c := loads(t, s); len(c.Clouds) != 1 || c.Clouds["east"].Username != "demo" || c.Clouds["east"].Region != "" {
		t.Errorf("got %+v", c.Clouds)
	}
	s.Clouds = nil
	loads(t, s)
	s.Clouds = []string{"East"}
	fails(t, s,
		`[Global "East"]: the section is missing; it says how to log in to OpenStack (found [Global], [Global "east"])`)
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	c := loads(t, conf(login))
	asJSON, err := json.Marshal(c)
	if printed := fmt.Sprintf("%v %+v %#v %s", c, c, c, asJSON); err != nil || strings.Contains(printed, "hunter2") {
		t.Errorf("got %s, %v", printed, err)
	}
}
