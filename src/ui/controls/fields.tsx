import * as RadixSlider from '@radix-ui/react-slider';
import * as RadixSwitch from '@radix-ui/react-switch';
import { type ComponentProps, type ReactElement, type ReactNode, useId, useState } from 'react';
import { formatCount, parseInteger } from '../model/numbers.ts';
import { useDraft } from './use-draft.ts';

/** The state of a text input. `parseValue` sets `error`, and `setText` clears it. */
export interface InputState<Value> {
  text: string;
  error: string | undefined;
  setText(text: string): void;
  /** Returns the parsed value. If `text` is invalid, sets `error` and returns undefined. */
  parseValue(): Value | undefined;
  setError(error: string): void;
  /** Restores the default text. */
  resetText(): void;
}

/** `draftName` is the `name` argument of `useDraft`. */
export function useInput<Value>(
  draftName: string | undefined,
  defaultText: string,
  parseText: (text: string) => { value?: Value; error?: string },
): InputState<Value> {
  const [editedText, setEditedText] = useDraft<string | undefined>(draftName, undefined);
  const [failure, setFailure] = useState<{ draftName: string | undefined; error: string | undefined }>();
  const setError = (error: string | undefined): void => setFailure({ draftName, error });
  const text = editedText ?? defaultText;
  const updateText = (nextText: string | undefined): void => {
    setEditedText(nextText);
    setError(undefined);
  };
  return {
    text,
    error: failure?.draftName === draftName ? failure?.error : undefined,
    setText: updateText,
    parseValue() {
      const parseResult = parseText(text);
      setError(parseResult.error);
      return parseResult.value;
    },
    setError,
    resetText: () => updateText(undefined),
  };
}

export function useNumberInput(
  defaultValue: number,
  min: number,
  max?: number,
  draftName?: string,
): InputState<number> {
  return useInput(draftName, formatCount(defaultValue), (text) => parseInteger(text, min, max));
}

/** An empty text parses to null. */
export function useOptionalNumberInput(
  defaultValue: number | undefined,
  min: number,
): InputState<number | null> {
  return useInput<number | null>(
    undefined,
    defaultValue === undefined ? '' : formatCount(defaultValue),
    (text) => (text.trim() ? parseInteger(text, min) : { value: null }),
  );
}

export function useTextInput(defaultText: string, draftName?: string): InputState<string> {
  return useInput(draftName, defaultText, (text) =>
    text.trim() ? { value: text.trim() } : { error: 'Fill this in.' },
  );
}

interface FieldProps extends ComponentProps<'input'> {
  label: string;
  input: InputState<unknown>;
  /** Buttons rendered after the input element, in the same row. */
  children?: ReactNode;
}

export function TextField({ label, input, children, ...elementProps }: FieldProps): ReactElement {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <div className="field-row">
        <input
          id={id}
          value={input.text}
          autoComplete="off"
          spellCheck={false}
          aria-invalid={input.error !== undefined}
          aria-describedby={input.error && `${id}-error`}
          onChange={(event) => input.setText(event.target.value)}
          {...elementProps}
        />
        {children}
      </div>
      {input.error && (
        <p id={`${id}-error`} className="error" role="alert">
          {input.error}
        </p>
      )}
    </div>
  );
}

export function NumberField(props: FieldProps): ReactElement {
  return <TextField inputMode="numeric" {...props} />;
}

interface SelectProps extends Omit<ComponentProps<'select'>, 'onChange'> {
  label: string;
  onChange(value: string): void;
}

export function SelectField({ label, onChange, ...elementProps }: SelectProps): ReactElement {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <select id={id} onChange={(event) => onChange(event.target.value)} {...elementProps} />
    </div>
  );
}

export function Form({
  onSubmit,
  ...elementProps
}: Omit<ComponentProps<'form'>, 'onSubmit'> & { onSubmit(): void }): ReactElement {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit();
      }}
      {...elementProps}
    />
  );
}

export function Switch(props: {
  label: string;
  checked: boolean;
  onChange(checked: boolean): void;
}): ReactElement {
  const id = useId();
  return (
    <span className="switch">
      <RadixSwitch.Root id={id} checked={props.checked} onCheckedChange={props.onChange}>
        <RadixSwitch.Thumb />
      </RadixSwitch.Root>
      <label htmlFor={id}>{props.label}</label>
    </span>
  );
}

interface SliderProps {
  label: string;
  value: number;
  /** The formatted `value`, used as visible text and as `aria-valuetext`. */
  valueText: string;
  max: number;
  step?: number;
  onChange(value: number): void;
}

export function Slider({ label, value, valueText, max, step = 1, onChange }: SliderProps): ReactElement {
  return (
    <div className="slider">
      <span className="slider-label">{label}</span>
      <span className="slider-value">{valueText}</span>
      <RadixSlider.Root
        className="slider-root"
        value={[Math.min(value, max)]}
        max={max}
        step={step}
        onValueChange={([nextValue = 0]) => onChange(nextValue)}
      >
        <RadixSlider.Track className="slider-track">
          <RadixSlider.Range className="slider-range" />
        </RadixSlider.Track>
        <RadixSlider.Thumb className="slider-thumb" aria-label={label} aria-valuetext={valueText} />
      </RadixSlider.Root>
    </div>
  );
}

interface SegmentedControlProps<Value extends string> {
  label: string;
  value: Value;
  options: Record<Value, string>;
  onChange(value: Value): void;
}

/** A radio group with one segment for each entry of `options`. */
export function SegmentedControl<Value extends string>({
  label,
  value,
  options,
  onChange,
}: SegmentedControlProps<Value>): ReactElement {
  const groupName = useId();
  return (
    <div className="segmented-control" role="radiogroup" aria-label={label}>
      {(Object.keys(options) as Value[]).map((option) => (
        <label key={option}>
          <input type="radio" name={groupName} checked={option === value} onChange={() => onChange(option)} />
          {options[option]}
        </label>
      ))}
    </div>
  );
}
