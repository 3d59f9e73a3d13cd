package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const volume = "0a1b2c3d-1111-4aaa-8aaa-aaaaaaaaaaaa"

func hostWith(t *testing.T, files map[string]string) *Host {
	t.Helper()
	h := New(Options{Root: t.TempDir()})
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(h.path(name)), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(h.path(name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func TestSerials(t *testing.T) {
	for serial, want := range map[string]struct{ holds, namesAVolume bool }{
		volume:                                 {true, true},
		volume[:20]:                            {true, true},
		strings.ToUpper(volume):                {true, true},
		"uuid." + volume:                       {true, true},
		"naa.0a1b2c3d11114aaa8aaaaaaaaaaaaaaa": {true, true},
		"0a1b2c3d11114aaa8aaa":                 {true, true},
		volume[:35] + "b":                      {false, true},
		volume[:19] + "9":                      {false, true},
		volume[:19]:                            {false, false},
		"drive-scsi0-0-0-1":                    {false, false},
		"naa.6000c29f1b2a3c4d5e6f708192a3b4c5": {false, false},
		"-":                                    {false, false},
	} {
		disk := Disk{Serials: []string{serial}}
		if disk.Holds(volume) != want.holds || disk.NamesAVolume() != want.namesAVolume {
			t.Errorf("%q: holds %t, names a volume %t, want %+v", serial, disk.Holds(volume), disk.NamesAVolume(), want)
		}
	}
}

func TestDisks(t *testing.T) {
	h := hostWith(t, map[string]string{
		"sys/block/vda/dev": "252:0\n", "sys/block/vda/size": "2048\n", "sys/block/vda/serial": "",
		"sys/block/vda/ro":  "1\n",
		"sys/block/sda/dev": "8:0\n", "sys/block/sda/device/vpd_pg80": "\x00\x80\x00\x06  abc\x00junk",
		"sys/block/sda/device/state": "offline\n",
		"sys/block/sdb/dev":          "8:16\n", "sys/block/sdb/device/vendor": "VMware  \n",
		"sys/block/sdb/device/wwid": "naa.12\n",
		"sys/block/nvme0n1/dev":     "259:0\n", "sys/block/nvme0n1/device/serial": "short      \n",
		"sys/block/nvme0n1/wwid":   "uuid.34\n",
		"sys/block/nvme0c0n1/wwid": "uuid.34\n",
		"sys/block/loop0/dev":      "7:0\n", "sys/block/sr0/dev": "11:0\n", "sys/block/dm-0/dev": "253:0\n",
	})
	got, err := h.Disks()
	want := []Disk{
		{Name: "nvme0n1", Number: "259:0", Bus: NVMe, Serials: []string{"short", "uuid.34"}},
		{Name: "sda", Number: "8:0", Bus: SCSI, Serials: []string{"abc"}, Offline: true},
		{Name: "sdb", Number: "8:16", Bus: ESXi, Serials: []string{"naa.12"}},
		{Name: "vda", Number: "252:0", Bus: Virtio, Serials: []string{}, Bytes: 1 << 20, ReadOnly: true},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}
}

func TestRescansTouchOnlyWhatIsNeeded(t *testing.T) {
	want := map[string]string{
		"sys/class/scsi_host/host0/scan": "", "sys/class/scsi_host/host1/scan": "- - -",
		"sys/block/sda/device/rescan": "", "sys/block/sdb/device/rescan": "1",
	}
	files := map[string]string{
		"sys/class/scsi_host/host0/proc_name": "ata_piix\n", "sys/class/scsi_host/host1/proc_name": "virtio_scsi\n",
	}
	for name := range want {
		files[name] = ""
	}
	h := hostWith(t, files)
	for _, err := range []error{
		h.ScanForDisks(), h.RescanSize(Disk{Name: "sdb", Bus: SCSI}), h.RescanSize(Disk{Name: "vda", Bus: Virtio}),
	} {
		if err != nil {
			t.Error(err)
		}
	}
	for name, content := range want {
		if got := attribute(h.path(name)); got != content {
			t.Errorf("%s got %q, want %q", name, got, content)
		}
	}
}

func TestLinksStayInTheirFolders(t *testing.T) {
	h := hostWith(t, map[string]string{"dev/disk/by-id/virtio-x/keep": "", "dev/disk/by-path/keep": ""})
	for _, name := range []string{
		"dev/outside", "dev/disk/by-path/acpi-VMBUS:01-scsi-0:0:0:1", "dev/disk/by-path/acpi-VMBUS:01-scsi-0:0:0:11",
	} {
		if err := os.Symlink("../../sdb", h.path(name)); err != nil {
			t.Fatal(err)
		}
	}
	if links := append(h.Links("x/../../../outside"), h.LinksAt("scsi", "*")...); len(links) > 0 {
		t.Errorf("found %v", links)
	}
	if links := h.LinksAt("scsi", "0:0:0:1"); len(links) != 1 || links[0].Disk != "sdb" {
		t.Errorf("found %v, want one link to sdb", links)
	}
}

func FuzzUnitSerial(f *testing.F) {
	f.Add([]byte("\x00\x80\x00\x03abc"))
	f.Add([]byte("\x00\x80\xff\xffabc"))
	f.Add([]byte("\x00\x80"))
	f.Fuzz(func(t *testing.T, page []byte) {
		if serial := unitSerial(page); serial != "" && !strings.Contains(string(page[4:]), serial) {
			t.Errorf("%q is not in the page %q", serial, page)
		}
	})
}

func FuzzParseProbe(f *testing.F) {
	f.Add("DEVNAME=/dev/vdb\nLABEL=TYPE=xfs\nTYPE=ext4\nUSAGE=filesystem\n")
	f.Add("PTTYPE=gpt\n")
	f.Add("")
	f.Fuzz(func(t *testing.T, output string) {
		if parseProbe(output) == (Content{}) {
			t.Errorf("%q reads as a blank disk", output)
		}
	})
}
