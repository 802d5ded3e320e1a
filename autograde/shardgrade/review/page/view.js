// Drawing a pile. A button names its action in data-action, and main.js carries that out.

import { showContext } from "./context.js";
import { byId, element, fill, key, notice, prose, warning } from "./dom.js";

export const HALF_KEYS = "qwertyuio"; // each lies below its item's number

const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

function action(name, value, ...children) {
  const made = element("button", { type: "button" }, ...children);
  Object.assign(made.dataset, { action: name, value: JSON.stringify(value) });
  return made;
}

const pressed = (button, isPressed) => Object.assign(button, { ariaPressed: String(isPressed) });

export function drawPile(pile, message) {
  const { state, cards, card } = pile;
  const done = cards.filter((each) => each.isDone).flatMap((each) => each.answers).length;
  fill("progress", `${done} of ${state.answers.length} marked`);
  Object.assign(byId("bar"), { max: state.answers.length || 1, value: done });
  fill("attention", ...unsavedMarks(pile), absentStudents(state), !card && nothingShown(pile));
  document.querySelector("main").hidden = !card;
  if (!card) return;

  fill("task", prose(state.task));
  fill("model", state.model ? prose(state.model) : "This question has no model answer.");
  const position = cards.findIndex((each) => each.answer === card.answer) + 1;
  fill("position", `Answer ${position} of ${cards.length}`);
  const names = card.answers.flatMap((answer) => answer.names);
  fill("names", byId("show-names").checked && names.join(", "));
  fill("answer", card.answer.text || element("i", { className: "soft" }, "No answer"));
  byId("answer").classList.toggle("code", state.is_code);
  const isFinished = done === state.answers.length;
  fill(
    "notices",
    message && warning(message),
    isFinished && notice("Every answer to this question is marked.", action("question", 1, key("]"), " Next question")),
    ...markNotices(pile, card),
    ...answerNotices(pile, card),
  );
  drawMark(pile, card);
  showContext(state, card.answer, pile.upcoming().map((each) => each.answer));
}

function markNotices(pile, { answer, draft, isDone }) {
  if (pile.isInConflict) {
    const isRewritten = (draft ?? pile.place).digest !== answer.digest;
    const theirs = `${answer.score ?? "no mark"}${answer.comment && `, with the comment “${answer.comment}”`}`;
    return [
      warning(
        isRewritten
          ? "A new version of this answer was graded while you were marking it. Read it again."
          : `Someone else has just changed this mark. The gradebook now has ${theirs}.`,
        draft && action("keepMine", null, key("m"), " Save my mark"),
        action("discard", null, key("Esc"), " Keep the gradebook's mark"),
      ),
    ];
  }
  if (draft?.status === "refused") return [warning(`Not saved. ${draft.reason}`)];
  const isUntouched = !draft;
  return [
    answer.is_stale && !isDone &&
      warning(
        `This answer was rewritten after it was given ${answer.score ?? "extra credit"}. Mark it again.`,
        answer.score !== null && action("keepMark", null, key("k"), " Keep that mark"),
      ),
    isUntouched && pile.place.isFromTwin &&
      notice("An identical answer has the mark that is shown. Press Enter to give it here too."),
    isUntouched && answer.score !== null && !answer.ticks &&
      notice("This mark was typed in as a number, so changes to the rubric do not affect it."),
    isUntouched && answer.score === null && answer.automatic !== null &&
      (answer.is_blank
        ? notice("This answer is blank, so it gets 0 automatically.")
        : warning("The answer cell is blank, so the mark is 0 for now. The text below is from a cell that the student added.")),
    answer.extra && notice(`This answer also has extra credit of ${answer.extra}, from formgrader.`),
  ];
}

function answerNotices(pile, card) {
  const { answer, answers } = card;
  return [
    answer.copies_model && warning("Much of this answer is copied from the model answer."),
    pile.isTaken(card) && !card.isDone && warning("Another marker is reading this answer."),
    answers.length > 1 &&
      notice(
        `These ${answers.length} answers are ${answer.is_blank ? "blank" : "identical"}, and get one mark.`,
        action("separate", null, key("x"), " Mark them separately"),
      ),
    answer.names.length > 1 && notice(`This is the work of a team of ${answer.names.length}.`),
  ];
}

function drawMark(pile, card) {
  const { state, mark } = pile;
  fill("items", ...state.items.flatMap((item, index) => {
    const share = mark.ticks?.[item.id];
    const isFirstOfPool = item.pool && item.pool !== state.items[index - 1]?.pool;
    const isAfterPool = !item.pool && state.items[index - 1]?.pool;
    const whole = action("tick", index, index < 9 && key(`${index + 1}`), prose(item.html), element("b", {}, `${item.points}`));
    const half = action("tickHalf", index, index < 9 && key(HALF_KEYS[index]), " ½");
    return [
      isFirstOfPool && element("p", { className: "soft" }, `Up to ${count(item.cap, "point")} for these:`),
      isAfterPool && element("p", { className: "soft" }, "And also:"),
      element("div", { className: "item" }, pressed(whole, share === 1), pressed(half, share === 0.5)),
    ];
  }));
  fill(
    "notes",
    ...state.notes.map(prose),
    state.full_score !== state.points &&
      warning(`The items add up to ${state.full_score}, but the question is out of ${state.points}.`),
    state.guide !== null &&
      warning("The guide in source/ has changed since marking began. Edit the rubric to match it:", prose(state.guide)),
  );
  fill("points", `${state.points}`);
  byId("score").placeholder = card.answer.automatic ?? "";
  for (const [id, value] of [["score", pile.scoreOf(mark) ?? ""], ["comment", mark.comment]]) {
    if (byId(id) !== document.activeElement || !card.draft) byId(id).value = value;
  }
  const used = mark.comment.split("\n\n");
  fill("comments", ...pile.comments.map((text, index) => {
    const made = action("reuse", index, index < 9 && key(`Shift+${index + 1}`), ` ${text}`);
    return pressed(Object.assign(made, { title: text }), used.includes(text));
  }));
}

// Every draft that will not reach the gradebook by itself, apart from the one on screen.
function unsavedMarks(pile) {
  const isHere = (draft) => draft.key === pile.state.key;
  const shown = pile.card?.students ?? [];
  const known = new Set(pile.state.answers.map((answer) => answer.student));
  const questions = [...byId("question").options].map((option) => option.value);
  const drafts = pile.drafts.all().filter(
    (draft) => draft.status !== "ready" && !(isHere(draft) && shown.includes(draft.student)),
  );
  const groups = Map.groupBy(drafts, (draft) => {
    const reason = draft.reason ?? "You moved to another answer without pressing Enter.";
    const isGone = isHere(draft) ? !known.has(draft.student) : !questions.includes(draft.key);
    return JSON.stringify([draft.key, reason, isGone]);
  });
  return [...groups].map(([group, members]) => {
    const [question, reason, isGone] = JSON.parse(group);
    return warning(
      `Not saved: ${count(members.length, "mark")} for ${question.split("/").at(-1)}. ${reason}`,
      isGone ? action("forget", members, "Discard") : action("visit", members[0], "Show"),
    );
  });
}

// The page never moves to another answer by itself, or keys meant for one would mark the other.
function nothingShown({ place }) {
  return place && warning(
    "The answer that you were reading is now held, or is marked under another student's name.",
    action("question", 0, "Continue"),
  );
}

function absentStudents({ absent }) {
  const entries = Object.entries(absent);
  const reasons = entries.map(([student, reason]) => `${student}: ${reason}.`).join(" ");
  return entries.length > 0 && notice(
    `Not shown: ${count(entries.length, "submission")}, held or not graded yet. `,
    byId("show-names").checked ? reasons : "Tick “Show names” to see the reasons.",
  );
}

export function drawStatus(drafts, problem) {
  const waiting = drafts.ready().length;
  let text = waiting ? `Saving ${count(waiting, "mark")}…` : "All saved";
  if (!waiting && drafts.all().length) text = "Not saved yet";
  if (problem) text = `${waiting ? `Waiting to save ${count(waiting, "mark")}. ` : ""}${problem}`;
  fill("status", text);
  byId("status").className = problem ? "bad" : "soft";
}
