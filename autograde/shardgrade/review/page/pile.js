// One question's answers, the marker's place among them, and what each key does to a mark.
//
// A card is what the page shows at once: all the answers that have the same text and the same mark.

const markOf = ({ ticks, score, comment }) => ({ ticks, score, comment });

// nbgrader has already given a blank answer 0.
const isMarked = (answer) =>
  !answer.is_stale && (answer.score !== null || (answer.is_blank && answer.automatic !== null));

export class Pile {
  constructor(state, drafts) {
    this.drafts = drafts;
    this.separate = new Set(); // digests of identical answers that are marked one by one
    this.comments = [];
    this.place = null;
    this.update(state);
  }

  update(state) {
    this.state = state;
    this.learnComments(state.answers.map((answer) => answer.comment));
    if (!this.place) this.open(this.firstCard());
  }

  // New comments go last, so that a comment keeps its key while the question is open.
  learnComments(comments) {
    const paragraphs = comments.flatMap((comment) => comment.split("\n\n")).filter(Boolean);
    const uses = Map.groupBy(paragraphs, (text) => text);
    const commonestFirst = [...uses.keys()].sort((a, b) => uses.get(b).length - uses.get(a).length);
    this.comments = [...new Set([...this.comments, ...commonestFirst])];
  }

  get cards() {
    const inputs = [this.state, this.drafts.changes, this.separate.size];
    if (inputs.some((each, index) => each !== this.grouped?.inputs[index])) {
      this.grouped = { inputs, cards: this.group() };
    }
    return this.grouped.cards;
  }

  group() {
    const groups = Map.groupBy(this.state.answers, (answer) => {
      const draft = this.drafts.get(this.state.key, answer.student);
      const apart = this.separate.has(answer.digest) && answer.student;
      return JSON.stringify([answer.version, apart, draft && { ...draft, student: null }]);
    });
    return [...groups.values()].map((answers) => {
      const draft = this.drafts.get(this.state.key, answers[0].student);
      const isDone = draft ? draft.status === "ready" : isMarked(answers[0]);
      const students = answers.map((answer) => answer.student);
      return { answer: answers[0], answers, students, draft, isDone };
    });
  }

  get card() {
    return this.cardOf(this.place?.student);
  }

  cardOf(student) {
    return this.cards.find((card) => card.students.includes(student));
  }

  // A second marker starts half-way along, so that the two rarely meet.
  firstCard() {
    const waiting = this.cards.filter((card) => !card.isDone);
    const start = this.state.taken.length ? Math.floor(waiting.length / 2) : 0;
    return waiting.find((card) => card.draft) ?? waiting[start] ?? this.cards[0];
  }

  // What was on screen is kept, so that a mark never replaces one that the marker has not seen.
  open(card) {
    if (!card) return;
    const { student, version, digest } = card.answer;
    const twin = !card.isDone && card.answer.score === null && this.markedTwin(digest);
    const mark = markOf(twin || card.answer);
    mark.comment = card.answer.comment || mark.comment;
    this.place = { student, seen: version, digest, mark, isFromTwin: Boolean(twin) };
  }

  markedTwin(digest) {
    const isTwin = (each) => each.digest === digest && each.score !== null && !each.is_stale;
    return !this.separate.has(digest) && this.state.answers.find(isTwin);
  }

  // Our own mark has reached the gradebook, which is no reason to see a conflict.
  noteSaved(sent, version) {
    const place = this.place;
    if (sent.key === this.state.key && place?.student === sent.student && place.seen === sent.seen) {
      this.place = { ...place, seen: version, mark: markOf(sent), isFromTwin: false };
    }
  }

  get mark() {
    return markOf(this.card.draft ?? this.place.mark);
  }

  get isInConflict() {
    const { draft, answer } = this.card;
    return draft?.status !== "ready" && (draft ?? this.place).seen !== answer.version;
  }

  // As rubric.py adds them up. The server's sum is the one that is stored.
  scoreOf({ ticks, score }) {
    if (!ticks) return score;
    let total = 0;
    for (const [pool, items] of Map.groupBy(this.state.items, (item) => item.pool)) {
      const sum = items.reduce((sum, item) => sum + item.points * (ticks[item.id] ?? 0), 0);
      total += pool ? Math.min(sum, items[0].cap) : sum;
    }
    return Number(Math.max(0, Math.min(this.state.points, total)).toFixed(6));
  }

  edit(changes) {
    const { draft, students } = this.card;
    const { seen, digest } = draft ?? this.place;
    const edited = { key: this.state.key, seen, digest, ...this.mark, status: "open", ...changes };
    for (const student of students) this.drafts.put({ ...edited, student });
  }

  tick(index, share) {
    const item = this.state.items[index];
    if (!item) return;
    const { [item.id]: before, ...others } = this.mark.ticks ?? {};
    this.edit({ ticks: before === share ? others : { ...others, [item.id]: share }, score: null });
  }

  // Halves go only to as many items of a pool as reach its cap, or they would earn more than half.
  tickAll(share) {
    const given = {};
    const items = this.state.items.filter(({ pool, cap, points }) => {
      const isFull = share < 1 && pool && given[pool] >= cap;
      given[pool] = (given[pool] ?? 0) + points;
      return share && points > 0 && !isFull;
    });
    this.edit({ ticks: Object.fromEntries(items.map((item) => [item.id, share])), score: null });
  }

  toggleComment(text) {
    if (!text) return;
    const parts = this.mark.comment.split("\n\n").filter(Boolean);
    const wanted = parts.includes(text) ? parts.filter((part) => part !== text) : [...parts, text];
    this.edit({ comment: wanted.join("\n\n") });
  }

  // Returns what stands in the way, if anything does.
  finish() {
    const { draft, answer } = this.card;
    if (draft || (this.place.isFromTwin && !this.isInConflict)) {
      const score = this.scoreOf(this.mark);
      if (this.isInConflict) return "Choose which mark to keep first.";
      if (score === null && !(answer.is_blank && answer.automatic !== null)) {
        return "Give a mark first. To give zero, press 0.";
      }
      if (score < 0 || score > this.state.points) {
        return `A mark must be from 0 to ${this.state.points}.`;
      }
      this.edit({ status: "ready" });
      this.learnComments([this.mark.comment.trim()]);
    }
    this.open(this.upcoming()[0] ?? this.card);
  }

  keepMine() {
    if (!this.card.draft || !this.isInConflict) return;
    const { version, digest } = this.card.answer;
    this.edit({ seen: version, digest });
    this.open(this.card);
    return this.finish();
  }

  discard() {
    const { draft, students } = this.card;
    if (draft?.status === "ready") return;
    for (const student of students) this.drafts.remove({ key: this.state.key, student });
    this.open(this.card);
  }

  markSeparately() {
    this.separate.add(this.card.answer.digest);
  }

  // The cards after this one, going round to those before it.
  others() {
    const cards = this.cards;
    const at = cards.findIndex((card) => card.students.includes(this.place.student));
    return [...cards.slice(at + 1), ...cards.slice(0, at)];
  }

  // The cards that still need a mark. Any that another marker is reading comes last.
  upcoming() {
    const waiting = this.others().filter((card) => !card.isDone);
    return waiting.sort((a, b) => this.isTaken(a) - this.isTaken(b));
  }

  isTaken(card) {
    return card.students.some((student) => this.state.taken.includes(student));
  }
}
