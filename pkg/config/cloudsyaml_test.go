package config

import (
	"strings"
	"testing"
)

const oneCloud = `clouds:
  east:
    region_name: RegionOne
    interface: internal
    identity_api_version: 3
    auth:
      auth_url: https://keystone.example/v3
      username: demo
      user_domain_name: Default
      project_id: "0123"
      password: hunter2
`

func yamlFile(content string) Source { return files{"clouds.yaml": content}.source("clouds.yaml") }

func TestCloudsYAMLAlone(t *testing.T) {
	want := Cloud{
		AuthURL: "https://keystone.example/v3", Username: "demo", UserDomainName: "Default", ProjectID: "0123",
		Password: "hunter2", Region: "RegionOne", EndpointType: "internal",
	}
	for name, source := range map[string]Source{
		"as the only file": yamlFile(oneCloud),
		"by key":           files{"c": "[Global]\nuse-clouds=true\nclouds-file=/y", "/y": oneCloud}.source("c"),
		"by environment": files{
			"c": "[Global]\nuse-clouds", "/y": oneCloud, "$OS_CLIENT_CONFIG_FILE": "/y",
		}.source("c"),
		"in the home": files{
			"c": "[Global]\ncloud=east", "/h/.config/openstack/clouds.yml": oneCloud, "$HOME": "/h",
		}.source("c"),
	} {
		if got := loads(t, source).Cloud; got != want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestYAMLSecretsAreVerbatim(t *testing.T) {
	for written, want := range map[string]string{
		"0123": "0123", "no": "no", "1e3": "1e3", "a#b;c": "a#b;c", `'*a "b" \c'`: `*a "b" \c`,
	} {
		if got := loads(t,
			yamlFile(strings.Replace(oneCloud, "hunter2", written, 1))).Cloud.Password; string(got) != want {
			t.Errorf("%s: got %q", written, string(got))
		}
	}
	for _, written := range []string{
		"*hunter2", "!hunter2", "&hunter2", "{hunter2}", "@hunter2", "hunter: 2", "%hunter2", "[hunter2",
	} {
		t.Run(written, func(t *testing.T) {
			fails(t, yamlFile(strings.Replace(oneCloud, "hunter2", written, 1)), "in single quotes")
		})
	}
}

func TestChoosingTheEntry(t *testing.T) {
	two := strings.Replace(oneCloud, "east:", "east: &east", 1) + "  west:\n    <<: *east\n    region_name: West\n"
	fails(t, yamlFile(two), "set this key or OS_CLOUD to east or west")
	f := files{"clouds.yaml": two, "$OS_CLOUD": "west", "c": "[Global]\ncloud=east", "typo": "[Global]\ncloud=wets"}
	if got := loads(t, f.source("clouds.yaml")).Cloud; got.Region != "West" || got.Username != "demo" {
		t.Errorf("got %+v", got)
	}
	if got := loads(t, f.source("c")).Cloud; got.Region != "RegionOne" {
		t.Errorf("OS_CLOUD beat the key: %+v", got)
	}
	fails(t, f.source("typo"), `typo:2: [Global] cloud: clouds.yaml has no cloud "wets"; write east or west`)
	fails(t, yamlFile("east:\n  auth: {}\n"), "holds no cloud")
}

func TestMissingCloudsFile(t *testing.T) {
	f := files{"c": "[Global]\nuse-clouds=true\nclouds-file=/absent"}
	fails(t, f.source("c"), "clouds-file: /absent does not exist")
	f["/etc/openstack/clouds.yaml"] = oneCloud
	loads(t, f.source("c"), "/absent does not exist, so /etc/openstack/clouds.yaml is used")
	f["clouds.yml"] = oneCloud
	fails(t, f.source("c"), "/absent does not exist; write /etc/openstack/clouds.yaml or clouds.yml")
}

func TestCloudConfBeatsCloudsYAML(t *testing.T) {
	f := files{"clouds.yaml": oneCloud, "c": "[Global]\ncloud=east\ntenant-name=shop\ndomain-id=default\n" +
		"application-credential-id=a\napplication-credential-secret=s\n"}
	got := loads(t, f.source("c"), "clouds.yaml:11: auth.password: is not used").Cloud
	if got.Password != "" || got.ApplicationCredentialSecret != "s" || got.ProjectID != "" ||
		got.Region != "RegionOne" {
		t.Errorf("got %+v", got)
	}
}

func TestEachCloudReadsItsOwnFile(t *testing.T) {
	s := files{
		"c":  "[Global \"a\"]\nuse-clouds\nclouds-file=/a\n[Global \"b\"]\nuse-clouds\nclouds-file=/b\n",
		"/a": oneCloud, "/b": strings.Replace(oneCloud, "RegionOne", "Two", 1),
	}.source("c")
	s.Clouds = []string{"a", "b"}
	if c := loads(t, s); c.Clouds["a"].Region != "RegionOne" || c.Clouds["b"].Region != "Two" {
		t.Errorf("got %+v", c.Clouds)
	}
}

func TestSecureAndPublicFiles(t *testing.T) {
	got := loads(t, files{
		"/s/clouds.yaml": oneCloud + "    profile: vendor\n",
		"/s/secure.yaml": "clouds:\n  east:\n    auth: {password: real}\n",
		"/etc/openstack/clouds-public.yaml": "public-clouds:\n  vendor:\n    region_name: Loses\n    auth: " +
			"{project_domain_id: d}\n",
	}.source("/s/clouds.yaml")).Cloud
	if got.Password != "real" || got.Username != "demo" || got.Region != "RegionOne" || got.ProjectDomainID != "d" {
		t.Errorf("got %+v", got)
	}
}

func TestVerify(t *testing.T) {
	f := files{"clouds.yaml": oneCloud + "    verify: False\n", "c": "[Global]\nuse-clouds\ntls-insecure=false"}
	if !loads(t, f.source("clouds.yaml"), "clouds.yaml:12: [Global] tls-insecure").Cloud.TLSInsecure {
		t.Error("verify: False was ignored")
	}
	if loads(t, f.source("c")).Cloud.TLSInsecure {
		t.Error("clouds.yaml beat cloud.conf")
	}
	fails(t, yamlFile(oneCloud+"    verify: perhaps\n"), `verify: "perhaps" is not true or false`)
}

func TestACABundleBeatsVerifyFalseInAWeakerFile(t *testing.T) {
	certificate, _ := keyPair(t)
	inline := `cafilecontents="` + strings.ReplaceAll(certificate, "\n", `\n`) + `"`
	for _, field := range []string{"verify: false", "insecure: true"} {
		for _, f := range []files{
			{"c": "[Global]\nuse-clouds\nca-file=ca", "clouds.yaml": oneCloud + "    " + field},
			{"c": "[Global]\nuse-clouds\n" + inline, "clouds.yaml": oneCloud + "    " + field},
			{
				"c": "[Global]\nuse-clouds", "clouds.yaml": oneCloud + "    cacert: ca\n    profile: p",
				"clouds-public.yaml": "public-clouds:\n  p:\n    " + field,
			},
		} {
			f["ca"] = certificate
			if got := loads(t, f.source("c"), "is ignored").Cloud; got.TLSInsecure || got.CACertificates == "" {
				t.Errorf("%s beat the CA bundle in %q", field, f["c"])
			}
		}
	}
}

func TestAWeakerFileCannotChangeTheLogin(t *testing.T) {
	const credential = "      application_credential_secret: s\n"
	f := files{
		"c":           "[Global]\nuse-clouds\napplication-credential-id=a",
		"clouds.yaml": oneCloud + credential + "      trust_id: t\n      token: t\n",
	}
	got := loads(t, f.source("c"), "auth.password: is not used", "auth.token: is not", "auth.trust_id: is not").Cloud
	if got.Password != "" || got.Token != "" || got.TrustID != "" || got.ApplicationCredentialSecret != "s" {
		t.Errorf("got %+v", got)
	}
	f = files{"c": "[Global]\nuse-clouds\ntenant-id=p", "clouds.yaml": oneCloud + "      trust_id: t\n"}
	if got := loads(t, f.source("c"), "auth.trust_id: is not used").Cloud; got.TrustID != "" {
		t.Errorf("a trust replaced the project: %+v", got)
	}
	f = files{
		"clouds.yaml":        oneCloud + "    profile: p\n",
		"secure.yaml":        "clouds:\n  east:\n    auth: {project_name: shop, project_domain_id: d}",
		"clouds-public.yaml": "public-clouds:\n  p:\n    endpoint_type: admin\n    auth: {user_domain_id: other}",
	}
	got = loads(t, f.source("clouds.yaml")).Cloud
	if got.ProjectID != "" || got.ProjectName != "shop" || got.EndpointType != "internal" || got.UserDomainID != "" {
		t.Errorf("got %+v", got)
	}
}

func TestSeveralCandidatesAreChosenOnEvidenceOrRefused(t *testing.T) {
	both := oneCloud + "      application_credential_id: a\n      application_credential_secret: s\n"
	if got := loads(t, yamlFile(both+"    auth_type: v3applicationcredential")).Cloud; got.Password != "" {
		t.Error("the password beat auth_type")
	}
	loads(t, yamlFile(both), "password: is used, and the application credential is not")
	withToken := oneCloud + "      token: t\n"
	if got := loads(t, yamlFile(withToken+"    auth_type: password")).Cloud; got.Token != "" {
		t.Error("the token beat auth_type")
	}
	loads(t, yamlFile(withToken), "token: is used, and the password is not")
	loads(t, yamlFile(oneCloud+"      tenant_id: '0123'\npublic-clouds: {other: {}}"))
	loads(t, yamlFile("---\n"+oneCloud+"---\n"))
	fails(t, yamlFile(oneCloud+"---\n"+oneCloud), "clouds.yaml:13: a second YAML document")
	fails(t, yamlFile(oneCloud+"      tenant_id: other"), "auth.tenant_id: differs from auth.project_id")
	fails(t, yamlFile(oneCloud+"    verify: false\n    insecure: false"), "verify: contradicts insecure")
}

func TestMergeKeysKeepYAMLsOrder(t *testing.T) {
	got := loads(t, yamlFile("a: &a {region_name: A}\nb: &b {<<: *a}\nc: &c {region_name: C, interface: admin}\n"+
		strings.Replace(oneCloud, "region_name: RegionOne", "<<: [*b, *c]", 1))).Cloud
	if got.Region != "A" || got.EndpointType != "internal" {
		t.Errorf("got %+v", got)
	}
}

func TestMisplacedAndMistypedFields(t *testing.T) {
	loads(t, yamlFile(oneCloud+"      cacert: /ca\n      projet_name: p\n    token: "+
		"hunter2\n    volume_api_version: 3\n    image_format: raw\n"),
		"belongs beside auth", "did you mean auth.project_name?", "indent it under auth")
	fails(t, yamlFile(oneCloud+"      password: hunter3\n"),
		"clouds.yaml:12: this key is on line 11 too")
}

func FuzzCloudsYAML(f *testing.F) {
	for _, seed := range []string{
		oneCloud, "clouds: &a\n  b: *a", "clouds: [1]", "clouds:\n  a:\n    auth: x", "clouds:\n  a:",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		if c, _, err := yamlFile(content).Load(); err == nil && c.Cloud.AuthURL == "" {
			t.Error("accepted a cloud with no URL")
		}
	})
}
