use super::*;
use muster_model::{TimeLimit, hostlist};

fn site(files: &[(&str, &str)]) -> Result<Site, SiteError> {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    read(dir.path())
}

fn noted(site: &Site, words: &str) -> bool {
    site.notes.iter().any(|note| note.contains(words))
}

#[test]
fn files_are_read_as_people_write_them() {
    let main = "\u{feff}clustername = Lab # ours\r\nINCLUDE /etc/slurm/%c-*.conf\r\nNodeSet=fast Feature=ib\r\n\
        PartitionName=DEFAULT MaxTime=1:00:00 DefaultTime=2:00:00\r\n\
        PartitionName=a Nodes=fast,n9 Default=YES \\\r\n  OverSubscribe=EXCLUSIVE\r\n\
        PartitionName=b Nodes= MaxTime=INFINITE\r\nSelectTypeParameters=CR_CPU_Memory\r\nLicenses=x:2";
    let nodes = "NodeName=DEFAULT CPUs=8 RealMemory=100\nNodeName=n[1-2]\tFeatures=\"ib,fat\"\nNodeName=n3";
    let site = site(&[("slurm.conf", main), ("Lab-nodes.conf", nodes)]).unwrap();
    let Config { cluster, nodes, partitions, settings, licenses, .. } = &site.config;
    assert_eq!((&**cluster, settings.share_cores, licenses["x"]), ("lab", true, 2));
    assert_eq!(nodes[1].declared_hardware().cpus, 8);
    assert_eq!((&*partitions[0].nodes, partitions[0].exclusive), ("n[1-2]", true));
    assert_eq!(partitions[0].default_time, Some(TimeLimit(3600)));
    assert_eq!((&*partitions[1].nodes, partitions[1].max_time), ("", None));
    assert!(noted(&site, "slurm.conf line 5: no node is named n9"));
}

#[test]
fn addresses_paths_and_programs_are_noted_and_never_carried() {
    let text = "SlurmctldHost=far\nProlog=/far/run\nNodeName=n NodeAddr=far Port=99\nStateSaveLocation=/far";
    let site = site(&[("slurm.conf", text)]).unwrap();
    assert!(!site.config.to_toml().unwrap().contains("far"));
    for key in ["SlurmctldHost", "Prolog", "NodeAddr", "Port", "StateSaveLocation"] {
        assert!(noted(&site, &format!("{key} is not carried")), "{key}");
    }
}

#[test]
fn gres_conf_gives_devices_their_models_and_numbers() {
    let gres = "NodeName=g1 Name=gpu Type=a File=/dev/nvidia[0,2]\nNodeName=g1 Name=gpu Type=b File=/dev/nvidia1\n\
        NodeName=g[2-3] Name=gpu File=/dev/nvidia[0-7]";
    let site = site(&[("slurm.conf", "NodeName=g[1-3] Gres=gpu:3"), ("gres.conf", gres)]).unwrap();
    let [first, rest] = &site.config.nodes[..] else { panic!("{:?}", site.config.nodes) };
    let devices: Vec<_> = first.gres.iter().map(|gres| (gres.model.as_deref(), &gres.indices[..])).collect();
    assert_eq!(devices, [(Some("a"), &[0, 2][..]), (Some("b"), &[1])]);
    assert_eq!((&*rest.names, rest.gres[0].count), ("g[2-3]", 3));
    assert!(noted(&site, "8 of gpu here, but slurm.conf's 3 are used"));
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (text, words) in [
        ("\nNodeName=n CPUs=many", "slurm.conf line 2: CPUs: \"many\""),
        ("NodeName=n Features=a, b", "line 1: \"b\" is not Key=value"),
        ("NodeName=n\nNodeName=n", "line 2: node n is defined twice"),
        ("Include slurm.conf", "does one include itself?"),
        ("Include /etc/passwd", "is included, but is not in"),
        ("ClusterName=x", "defines no nodes"),
        ("NodeName= CPUs=2", "NodeName is empty"),
        ("# old\rNodeName=n", "a bare CR"),
    ] {
        let error = site(&[("slurm.conf", text)]).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

/// `MUSTER_SITES` names a folder of sites, and `FOLDER.tsv` has each one's counts of nodes and partitions.
#[test]
fn real_sites_are_read_with_the_right_counts() {
    let Some(sites) = std::env::var_os("MUSTER_SITES").map(PathBuf::from) else {
        return eprintln!("skipped: MUSTER_SITES names no folder of real sites");
    };
    for row in std::fs::read_to_string(sites.with_extension("tsv")).unwrap().lines().skip(1) {
        let name = row.split('\t').next().unwrap();
        let Config { nodes, partitions, .. } = read(&sites.join(name)).unwrap().config;
        let nodes: usize = nodes.iter().map(|group| hostlist::expand(&group.names).unwrap().len()).sum();
        assert_eq!(format!("{name}\t{nodes}\t{}", partitions.len()), row);
    }
}
