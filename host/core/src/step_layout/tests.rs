use super::*;

/// Nodes `a`, `b` and `c`, each with 4 CPUs, 2 tasks, 1,000 MiB and GPUs 0 and 1.
fn job() -> Job {
    let share = |node: &str| NodeShare {
        node: node.into(),
        tasks: 2,
        cpus: 4,
        memory_mib: 1000,
        cpu_ids: vec![(8, 11)],
        gres: vec![GresShare { name: "gpu".into(), model: None, count: 2, devices: vec![0, 1] }],
        keeper: 0,
    };
    let nodes = ["a", "b", "c"].map(share).into();
    Job { allocation: Some(Allocation { partition: "p".into(), nodes }), ..Job::default() }
}

/// None if it has to wait.
fn place(request: &StepRequest, running: &[&Step]) -> Result<Option<Step>, RefusalCode> {
    let (job, asked) = (job(), JobRequest { tasks: Some(6), ..JobRequest::default() });
    let planned = Planned::new(request, &job, job.allocation.as_ref().unwrap(), &asked, |_| 2)
        .map_err(|refusal| refusal.code)?;
    Ok(planned.place(running, 0).map(|nodes| Step {
        id: StepId { run: job.run(), number: 0 },
        key: 0,
        name: String::new(),
        state: JobState::Running,
        start: Timestamp(0),
        end: None,
        cpus_per_task: planned.cpus_per_task,
        overlap: request.overlap,
        owns_memory: planned.owns_memory(),
        owns_gres: request.gres.is_some(),
        nodes,
        exit: None,
        usage: None,
        cancelled_by: None,
    }))
}

fn started(request: &StepRequest, running: &[&Step]) -> Step {
    place(request, running).unwrap().unwrap()
}

fn ranks(request: StepRequest) -> String {
    started(&request, &[]).nodes.iter().map(|share| format!("{}{:?}", share.node, share.ranks)).collect()
}

fn tasks(count: u32) -> StepRequest {
    StepRequest { tasks: Some(count), ..StepRequest::default() }
}

fn on_a(request: StepRequest) -> StepRequest {
    StepRequest { required_nodes: Some("a".into()), exact: true, ..request }
}

fn gpus(count: u64, per: Per) -> Option<Vec<GresRequest>> {
    Some(vec![GresRequest { name: "gpu".into(), model: None, count, per }])
}

#[test]
fn ranks_are_dealt_as_the_distribution_says() {
    let dealt = |distribution, count| ranks(StepRequest { distribution, ..tasks(count) });
    assert_eq!(ranks(StepRequest::default()), "a[0, 1]b[2, 3]c[4, 5]");
    assert_eq!(dealt(Distribution::Block, 4), "a[0, 1]b[2]c[3]");
    assert_eq!(dealt(Distribution::Cyclic, 7), "a[0, 3, 6]b[1, 4]c[2, 5]");
    assert_eq!(dealt(Distribution::Plane(3), 10), "a[0, 1, 2, 9]b[3, 4, 5]c[6, 7, 8]");
    let listed = StepRequest { required_nodes: Some("c,a,c".into()), ..StepRequest::default() };
    assert_eq!(ranks(StepRequest { distribution: Distribution::Arbitrary, ..listed }), "a[1]c[0, 2]");
}

#[test]
fn a_step_that_names_only_its_nodes_has_the_jobs_tasks_there() {
    let nodes = Some(NodeCount { min: 2, max: 2 });
    assert_eq!(ranks(StepRequest { nodes, relative: Some(1), ..StepRequest::default() }), "b[0, 1]c[2, 3]");
}

#[test]
fn exact_steps_share_a_node_until_it_is_full_and_others_wait_for_all_of_it() {
    let half = on_a(StepRequest { cpus_per_task: Some(2), ..tasks(1) });
    let first = started(&half, &[]);
    let second = started(&half, &[&first]);
    assert_eq!([&first, &second].map(|step| step.nodes[0].cpu_ids.clone()), [[(8, 9)], [(10, 11)]]);
    assert_eq!(place(&half, &[&first, &second]), Ok(None));
    assert_eq!(place(&StepRequest { exact: false, ..half.clone() }, &[&first]), Ok(None));
    assert_eq!(started(&tasks(1), &[&first]).nodes[0].node, "b");

    let overlapping = started(&StepRequest { overlap: true, ..half.clone() }, &[&first, &second]);
    assert_eq!(started(&half, &[&overlapping]), first);
}

#[test]
fn memory_and_gpus_are_counted_only_for_steps_that_ask_for_them() {
    let hungry = on_a(StepRequest { memory: Some(Memory::PerNode(600)), ..tasks(1) });
    let first = started(&hungry, &[]);
    assert_eq!(place(&hungry, &[&first]), Ok(None));

    let (plain, with_gpu) =
        (started(&on_a(tasks(1)), &[&first]), on_a(StepRequest { gres: gpus(1, Per::Task), ..tasks(1) }));
    let one = started(&with_gpu, &[&plain]);
    let other = started(&with_gpu, &[&plain, &one]);
    assert_eq!(
        [&plain, &one, &other].map(|step| step.nodes[0].gres[0].devices.clone()),
        [vec![0, 1], vec![0], vec![1]]
    );
    assert_eq!(place(&with_gpu, &[&one, &other]), Ok(None));
}

#[test]
fn a_step_that_could_never_fit_is_refused_for_what_it_lacks() {
    for (request, code) in [
        (tasks(13), RefusalCode::StepCpus),
        (StepRequest { memory: Some(Memory::PerNode(1001)), ..tasks(1) }, RefusalCode::StepMemory),
        (StepRequest { gres: gpus(7, Per::Job), ..tasks(3) }, RefusalCode::InvalidGres),
        (
            StepRequest { nodes: Some(NodeCount { min: 4, max: 4 }), ..tasks(4) },
            RefusalCode::InvalidNodeCount,
        ),
        (StepRequest { required_nodes: Some("z".into()), ..tasks(1) }, RefusalCode::ConfigurationUnavailable),
        (tasks(0), RefusalCode::Invalid),
    ] {
        assert_eq!(place(&request, &[]), Err(code), "{request:?}");
    }
    assert_eq!(started(&StepRequest { overcommit: true, ..tasks(13) }, &[]).tasks(), 13);
}

#[test]
fn a_step_of_whole_cores_takes_every_thread_of_each() {
    let request = StepRequest { exact: true, whole_cores: Some(true), ..tasks(1) };
    assert_eq!(started(&request, &[]).nodes[0].cpu_ids, [(8, 9)]);
    assert_eq!(place(&StepRequest { tasks: Some(7), ..request }, &[]), Err(RefusalCode::StepCpus));
}
