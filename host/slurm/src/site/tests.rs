use super::*;
use muster_model::TimeLimit;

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

fn imported(files: &[(&str, &str)]) -> Site {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let (text, notes) = import(dir.path()).unwrap();
    Site { config: Config::parse(&text, Path::new("/")).unwrap(), notes }
}

#[test]
fn an_import_is_for_the_sites_own_machines() {
    let main = "SlurmctldHost=head(10.0.0.1)\nSlurmctldHost=spare\nProlog=/etc/pro\nEpilog=/etc/epi.d/*\nAuthType=auth/munge\n\
        AccountingStorageEnforce=limits\nSlurmdTimeout=60\nNodeName=n[1-2] CPUs=8 RealMemory=100 Gres=fpga:2\n\
        PartitionName=a Nodes=ALL TRESBillingWeights=CPU=2\nPartitionName=b Nodes=n1";
    let site = imported(&[("slurm.conf", main), ("gres.conf", "Name=fpga File=/dev/fpga[0-1]")]);
    let Config { controller, settings, nodes, partitions, plugins, .. } = &site.config;
    assert_eq!(
        (&*controller.address, settings.require_account, settings.node_timeout_seconds),
        ("10.0.0.1:7700", true, 60)
    );
    assert_eq!((nodes[0].emulate, &nodes[0].gres[0].files[1]), (None, &"/dev/fpga1".into()));
    assert_eq!((partitions[0].billing_weights["cpu"], &*partitions[1].nodes), (2.0, "n1"));
    assert_eq!(
        serde_json::json!(plugins["scripts"]),
        serde_json::json!({ "grants": ["program=/etc/pro"], "settings": { "prolog": ["/etc/pro"] } })
    );
    for words in
        ["line 2: the backup controller spare", "line 4: Epilog /etc/epi.d/* is not", "need no munge"]
    {
        assert!(noted(&site, words), "{words}: {:?}", site.notes);
    }
}

#[test]
fn jobs_are_confined_if_the_site_confined_them() {
    for (plugin, file, confined, words) in [
        (
            "task/cgroup",
            Some("constraincores = yes\r\nConstrainDevices=yes"),
            true,
            "unlike at the site: memory, swap",
        ),
        ("task/cgroup", None, true, "there is no cgroup.conf"),
        ("task/affinity", Some("ConstrainCores=yes"), false, "TaskPlugin lacks task/cgroup"),
        (
            "task/cgroup",
            Some("ConstrainCores=no\nMaxRAMPercent=40"),
            false,
            "cgroup.conf line 2: MaxRAMPercent is not",
        ),
        ("task/cgroup", Some("ConstrainCores=yesplease"), false, "neither yes nor no"),
    ] {
        let main = format!("TaskPlugin={plugin}\nNodeName=n");
        let site = imported(&Vec::from_iter(
            [("slurm.conf", &*main)].into_iter().chain(file.map(|it| ("cgroup.conf", it))),
        ));
        assert_eq!(site.config.nodes[0].is_confined(), confined, "{file:?}");
        assert!(noted(&site, words), "{words}: {:?}", site.notes);
    }
}
