//! The ownership table and the guards on data, a test for each rule.

use super::memory::{Fault, Objects, World};
use super::store::Store;
use super::workspace::{Workspace, unless_killed};
use tfplugin::Diagnostic;

const URL: &str = "memory://a";

fn store(keys: &[&str], deletion_protection: bool) -> Store {
    Store {
        name: "db".to_owned(),
        keys: keys.iter().map(|key| (*key).to_owned()).collect(),
        value: 1,
        deletion_protection,
    }
}

#[track_caller]
fn assert_refused(outcome: Result<(), Diagnostic>, phrase: &str) {
    let Diagnostic {
        summary, detail, ..
    } = outcome.unwrap_err();
    assert!(
        summary.contains(phrase) || detail.contains(phrase),
        "{summary}: {detail}"
    );
}

fn objects(world: &World) -> Objects {
    world.state().objects.clone()
}

async fn applied(store: &Store) -> Workspace {
    let mut workspace = Workspace::on(URL);
    workspace.apply(store).await.unwrap();
    workspace
}

fn adopting() -> Workspace {
    let mut workspace = Workspace::on(URL);
    workspace.policy.adopt_existing = true;
    workspace
}

#[tokio::test]
async fn a_finished_resource_is_adopted_only_with_the_variable() {
    let (world, store) = (World::at(URL), store(&["a", "b"], false));
    let mut first = applied(&store).await;
    let before = objects(&world);
    assert_refused(
        Workspace::on(URL).apply(&store).await,
        "HARMONY_ADOPT_EXISTING",
    );
    assert_eq!(objects(&world), before);

    adopting().apply(&store).await.unwrap();
    assert_refused(first.refresh().await, "has another owner");
    first.destroy().await.unwrap();
    assert_eq!(objects(&world).len(), 2);
}

#[tokio::test]
async fn a_create_that_fails_or_is_killed_at_any_write_converges_on_the_next() {
    let store = store(&["a", "data", "b"], true);
    let writes = {
        let world = World::at(URL);
        applied(&store).await;
        world.state().writes
    };
    for (first, second) in
        (0..writes).flat_map(|first| (0..writes).map(move |second| (first, second)))
    {
        let (world, mut workspace) = (World::at(URL), Workspace::on(URL));
        for fault in [(first, Fault::Hang), (second, Fault::Fail)] {
            world.state().fault = Some(fault);
            let outcome = unless_killed(&world, workspace.apply(&store)).await;
            assert!(outcome.is_none_or(|outcome| outcome.is_err()) && workspace.state.is_none());
        }
        workspace.apply(&store).await.unwrap();
        let owner_id = &workspace.state.as_ref().unwrap().record().owner_id;
        for object in objects(&world).into_values() {
            assert_eq!(&object.info.owner_id, owner_id);
            assert!(object.info.unfinished_creates.is_empty() && object.info.heartbeat.is_none());
        }
        assert_eq!(world.state().deleted, []);
    }
}

#[tokio::test]
async fn a_killed_adoption_of_a_finished_resource_does_not_open_it_to_others() {
    let store = store(&["a", "b"], false);
    for write in 0..5 {
        let world = World::at(URL);
        applied(&store).await;
        world.state().fault = Some((write, Fault::Hang));
        assert!(
            unless_killed(&world, adopting().apply(&store))
                .await
                .is_none()
        );
        assert_refused(Workspace::on(URL).apply(&store).await, "already exists");
    }
}

#[tokio::test]
async fn a_running_create_is_refused() {
    let (world, store) = (World::at(URL), store(&["a", "b"], false));
    world.state().fault = Some((1, Fault::Hang));
    let (mut first, mut second) = (Workspace::on(URL), adopting());
    let later = async {
        world.is_hanging.notified().await;
        second.apply(&store).await
    };
    tokio::select! {
        _ = first.apply(&store) => panic!("the first create has ended"),
        outcome = later => assert_refused(outcome, "is being created by another run"),
    }
}

#[tokio::test]
async fn adoption_leaves_what_the_configuration_does_not_name() {
    let world = World::at(URL);
    applied(&store(&["a", "b"], false)).await;
    let (before, mut second) = (objects(&world), adopting());
    second.apply(&store(&["a"], false)).await.unwrap();
    second.destroy().await.unwrap();
    assert_eq!(
        Vec::from_iter(objects(&world).into_values()),
        [before["b"].clone()]
    );
}

#[tokio::test]
async fn an_object_of_another_resource_or_of_nobody_is_never_adopted() {
    let world = World::at(URL);
    applied(&Store {
        name: "other".to_owned(),
        ..store(&["shared"], false)
    })
    .await;
    assert_refused(
        adopting().apply(&store(&["a", "shared"], false)).await,
        "belongs to another resource",
    );
    let by_hand = world.state().new_object("b");
    world.state().objects.insert("b".to_owned(), by_hand);
    assert_refused(
        adopting().apply(&store(&["a", "b"], false)).await,
        "import {",
    );
    assert!(!objects(&world).contains_key("a"));
}

#[tokio::test]
async fn no_create_lowers_protection_whether_or_not_it_is_stored() {
    for note in [Some(true), None] {
        let world = World::at(URL);
        applied(&store(&["data"], true)).await;
        world
            .state()
            .objects
            .get_mut("data")
            .unwrap()
            .info
            .stored_protection = note;
        assert_refused(
            adopting().apply(&store(&["data"], false)).await,
            "would lower the deletion protection",
        );
    }
}

#[tokio::test]
async fn an_import_neither_deletes_nor_unprotects_data_without_the_variable() {
    for note in [Some(true), None] {
        let (world, unprotected) = (World::at(URL), store(&["a", "data"], false));
        applied(&store(&["a", "data"], true)).await;
        world
            .state()
            .objects
            .get_mut("data")
            .unwrap()
            .info
            .stored_protection = note;
        let (before, mut importer) = (objects(&world), Workspace::on(URL));
        importer.import(&unprotected).await.unwrap();
        assert_refused(importer.destroy().await, "protected from deletion");
        assert_refused(
            importer.apply(&unprotected).await,
            "would lower the deletion protection",
        );
        assert_eq!(objects(&world), before);

        // An update that keeps the protection makes the data the importer's own, and still opens no way.
        importer.apply(&store(&["a", "data"], true)).await.unwrap();
        importer.refresh().await.unwrap();
        assert_refused(
            importer.apply(&unprotected).await,
            "would lower the deletion protection",
        );

        importer.policy.adopt_existing = true;
        importer.apply(&unprotected).await.unwrap();
        importer.destroy().await.unwrap();
        assert!(objects(&world).is_empty());
    }
}

#[tokio::test]
async fn without_a_note_the_owners_state_decides() {
    for is_protected in [true, false] {
        let world = World::at(URL);
        let mut workspace = applied(&store(&["a", "data"], is_protected)).await;
        world
            .state()
            .objects
            .get_mut("data")
            .unwrap()
            .info
            .stored_protection = None;
        assert_eq!(
            workspace.apply(&store(&["a"], false)).await.is_err(),
            is_protected
        );
        assert_eq!(objects(&world).contains_key("data"), is_protected);
    }
}

#[tokio::test]
async fn a_deletion_checks_the_object_as_it_is_at_that_moment() {
    let protect = |objects: &mut Objects| {
        objects.get_mut("data").unwrap().info.stored_protection = Some(true)
    };
    let take = |objects: &mut Objects| {
        objects.get_mut("data").unwrap().info.owner_id = "theirs".to_owned()
    };
    for edit in [protect as fn(&mut Objects), take] {
        let world = World::at(URL);
        let mut workspace = applied(&store(&["a", "data"], false)).await;
        world.state().fault = Some((0, Fault::Edit(Box::new(edit))));
        let _ = workspace.destroy().await;
        assert!(objects(&world).contains_key("data"));
    }
}

#[tokio::test]
async fn a_run_whose_object_is_taken_meanwhile_does_not_report_success() {
    let world = World::at(URL);
    let take =
        |objects: &mut Objects| objects.get_mut("a").unwrap().info.owner_id = "theirs".to_owned();
    world.state().fault = Some((1, Fault::Edit(Box::new(take))));
    assert_refused(
        Workspace::on(URL).apply(&store(&["a", "b"], false)).await,
        "has another owner",
    );
}

#[tokio::test]
async fn absence_on_another_target_is_an_error_unless_it_is_allowed() {
    let (_first, _second) = (World::at(URL), World::at("memory://b"));
    let mut workspace = applied(&store(&["a"], false)).await;
    workspace.url = "memory://b".to_owned();
    assert_refused(workspace.refresh().await, "points at a different world");
    assert_refused(workspace.destroy().await, "points at a different world");
    workspace.policy.allow_target_change = true;
    workspace.refresh().await.unwrap();
    assert!(workspace.state.is_none());
}

#[tokio::test]
async fn nothing_is_read_or_written_on_a_lost_target() {
    let (world, protected) = (World::at(URL), store(&["a", "data"], true));
    let mut workspace = applied(&protected).await;
    let before = objects(&world);
    (workspace.is_lost, workspace.url) = (true, "memory://gone".to_owned());
    workspace.refresh().await.unwrap();
    assert_refused(workspace.destroy().await, "protected from deletion");
    workspace
        .apply(&Store {
            value: 2,
            deletion_protection: false,
            ..protected.clone()
        })
        .await
        .unwrap();
    assert_eq!(
        workspace.state.as_ref().unwrap().record().deferred,
        Some(true)
    );
    workspace.destroy().await.unwrap();
    assert_refused(workspace.apply(&protected).await, "is marked lost");
    assert_eq!(objects(&world), before);
}
