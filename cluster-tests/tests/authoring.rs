//! Writing a plugin with nothing but the two programs and the language's toolchain, outside the checkout.

use muster_cluster_tests::{Cluster, SMALL_SITE, assert_contains, fail, fixture, program, succeed};
use std::path::Path;
use std::process::Command;

/// A command line with this machine's toolchains, and copies of the programs.
struct Author(Cluster);

impl Author {
    fn new() -> Self {
        Self(Cluster::of_site(&format!("{SMALL_SITE}PartitionName=gpu Nodes=n2\n"), &[]))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(line);
        // Cargo tells a test of its own package, and the plugins' builds must not hear of that.
        let is_for_tools =
            |name: &str| name == "CARGO_HOME" || !name.starts_with("CARGO") && !name.starts_with("MUSTER");
        command.envs(std::env::vars().filter(|(name, _)| is_for_tools(name)));
        // Shared, and kept, so that the SDK's dependencies are built once.
        command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("authoring"));
        command
    }

    #[track_caller]
    fn sh(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    /// Runs each `$ ` line of one section of the guide, and looks for the lines that follow it in what it prints.
    fn walk(&self, heading: &str) {
        let guide = std::fs::read_to_string(fixture("../docs/writing-plugins.md")).unwrap();
        let section = guide.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let transcript: Vec<_> = section.lines().filter_map(|line| line.strip_prefix("    ")).collect();
        let mut refusals = 0;
        for step in
            transcript.chunk_by(|_, next| !next.starts_with("$ ")).filter(|step| step[0].starts_with("$ "))
        {
            let is_refusal = step.iter().any(|line| line.contains(": error: "));
            let mut command = self.command(&step[0][2..]);
            let said = if is_refusal { fail(&mut command) } else { succeed(&mut command) };
            step[1..].iter().flat_map(|line| line.split('…')).for_each(|words| assert_contains(&said, words));
            refusals += usize::from(is_refusal);
        }
        assert_eq!(refusals, 1, "the walk has to end in a refused job");
    }
}

#[test]
fn the_guide_leads_from_new_to_a_refused_job_in_rust_and_every_kind_passes_its_cases() {
    let author = Author::new();
    author.walk("A first plugin, in Rust");
    // The same folder each time, so that its copy of the SDK is built once.
    for kind in ["priority", "scheduler", "topology", "gres", "hooks"] {
        author.sh(&format!(
            "cd gpu-only && rm -r src Cargo.toml cases.toml && muster plugin new . --kind {kind}"
        ));
        assert_contains(&author.sh("muster plugin test gpu-only"), "ok ");
    }
}

#[test]
fn the_guide_leads_from_new_to_a_refused_job_in_python_and_its_other_plugins_pass_their_cases() {
    let author = Author::new();
    author.walk("A first plugin, in Python");
    let with_tool = |line: &str| author.sh(&format!("PATH=$PATH:$PWD/gpu-only/.muster/venv/bin; {line}"));
    assert_contains(
        &with_tool("muster plugin new counter --kind hooks --lang python && muster plugin test counter"),
        "ok ",
    );

    with_tool(&format!("cp -rL {} route", fixture("../plugins/route-py").display()));
    // One more rule, to see what an exception looks like.
    with_tool(
        r#"sed -i 's|^        if job.uid() == 0:|        job.name() != "fatal" or {}["no such key"]\n&|' route/plugin.py"#,
    );
    let cases = "[[case]]\nname = 'trap'\nsbatch = '-J fatal'\nrefused = \"KeyError at plugin.py:28: 'no such key'\"\n[[case]]\nname = 'next'\nsbatch = ''";
    let path = author.0.path("route/cases.toml");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + cases).unwrap();
    assert_contains(&with_tool("muster plugin test route"), "ok       next");
}

#[test]
fn new_writes_over_nothing_and_names_what_it_cannot_do() {
    let folder = tempfile::tempdir().unwrap();
    let new = |arguments: &str| {
        let mut command = Command::new(program("muster"));
        command.args(["plugin", "new"]).args(arguments.split(' ')).current_dir(&folder);
        command
    };
    succeed(&mut new("mine --kind Hooks"));
    std::fs::write(folder.path().join("mine/src/lib.rs"), "my work").unwrap();
    assert_contains(&fail(&mut new("mine --kind hooks")), "is there already");
    assert_eq!(std::fs::read_to_string(folder.path().join("mine/src/lib.rs")).unwrap(), "my work");
    assert_contains(
        &fail(&mut new("other --kind scheduler --lang python")),
        "Python is for admission and hooks",
    );
    assert_contains(&fail(&mut new("my.rule --kind admission")), "cannot name a plugin");
    assert_contains(&fail(&mut new("other --kind filter")), "the kinds are admission");
}
